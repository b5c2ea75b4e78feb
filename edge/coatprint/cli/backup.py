"""`coatprint backup`: a copy of the state, taken while the box runs."""

import argparse

from coatprint.backups import back_up
from coatprint.config import load_settings


def main(options: argparse.Namespace) -> None:
    settings = load_settings(options.config, state=options.state)
    print(f"{back_up(settings, options.out)} holds a copy of {settings.state}.")
