"""`coatprint embed`."""

import argparse
import io

import numpy as np

from coatprint.cli.pictures import read_picture
from coatprint.config import load_settings
from coatprint.files import write_atomically
from coatprint.inference.embedder import Embedder


def main(options: argparse.Namespace) -> None:
    embedder = Embedder(load_settings(models=options.models).models)
    content = io.BytesIO()
    np.save(content, embedder(map(read_picture, options.crops)))
    write_atomically(options.out, content.getvalue())
