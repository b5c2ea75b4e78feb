"""`coatprint backup`: a copy of the state, taken while the box runs."""

import argparse
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from coatprint import state
from coatprint.config import load_settings
from coatprint.errors import CoatprintError
from coatprint.models import shelf


def main(options: argparse.Namespace) -> None:
    folder, out = load_settings(options.config, state=options.state).state, options.out
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise CoatprintError(f"{out} is in the way. Give --out a new folder.")
    # No install may remove a bundle between the two copies.
    with state.reading(folder) as database, shelf.changing(folder):
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as staging:  # It is whole or absent.
            (copy := Path(staging) / "state").mkdir()
            with closing(sqlite3.connect(copy / state.DATABASE)) as target:
                database.backup(target)
            for bundle in (folder / shelf.FOLDER).glob("bundle-*"):
                shutil.copytree(bundle, copy / shelf.FOLDER / bundle.name)
            copy.replace(out)
    print(f"{out} holds a copy of {folder}.")
