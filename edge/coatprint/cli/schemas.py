"""`coatprint schemas`."""

import argparse
import json

from coatprint.files import write_atomically
from coatprint.messaging.schemas import documents


def main(options: argparse.Namespace) -> None:
    for name, document in documents().items():
        write_atomically(options.folder / name, f"{json.dumps(document, indent=1)}\n".encode())
        print(options.folder / name)
