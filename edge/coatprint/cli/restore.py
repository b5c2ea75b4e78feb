"""`coatprint restore`: brings a herd up from a backup."""

import argparse

from coatprint import state
from coatprint.backups import restore
from coatprint.config import load_settings
from coatprint.herd.store import HerdStore


def main(options: argparse.Namespace) -> None:
    folder = load_settings(options.config, state=options.state).state
    with state.owning(folder):
        replaced = restore(options.backup, folder)
        with state.opened(folder) as database:
            cows = HerdStore(database).count_cows()
    print(f"{folder} holds the {cows} cows of {options.backup}, and starts a new stream.")
    if replaced:
        print(f"What it held before is in {replaced}.")
