"""`coatprint events`: the record as it was published, or as a table."""

import argparse
import json
import sys

from coatprint import state
from coatprint.config import load_settings
from coatprint.messaging.history import Filter, select
from coatprint.tables import write_table

COLUMNS = (
    "seq", "time", "type", "camera", "track", "start", "end", "final", "status", "cow", "cow_now", "tag",
    "name", "confidence", "into", "sighting", "by", "retired", "clock_ok", "box", "stream", "id",
)  # fmt: skip


def main(options: argparse.Namespace) -> None:
    wanted = Filter(options.after, options.type, options.cow, options.camera, options.since, options.until)
    with state.reading_upgraded(load_settings(options.config, state=options.state).state) as database:
        rows = select(database, wanted)
        if options.format == "jsonl":
            sys.stdout.writelines(f"{payload}\n" for payload, _ in rows)
        else:
            write_table(sys.stdout, COLUMNS, (json.loads(each) | {"cow_now": cow} for each, cow in rows))
