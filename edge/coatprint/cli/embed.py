"""`coatprint embed`."""

import argparse
import io
import logging

import numpy as np

from coatprint.config import load_settings
from coatprint.files import write_atomically
from coatprint.models.loading import load_embedder
from coatprint.models.shelf import active_in
from coatprint.pictures import read_picture

log = logging.getLogger(__name__)


def main(options: argparse.Namespace) -> None:
    flags = {name: getattr(options, name) for name in ("models", "state", "device")}
    settings = load_settings(options.config, **flags)
    embedder = load_embedder(settings, active_in(settings.state))
    content = io.BytesIO()
    np.save(content, embedder(map(read_picture, options.crops)))
    write_atomically(options.out, content.getvalue())
    if settings.device == "auto":
        log.info("Device: %s.", embedder.runner.name)
