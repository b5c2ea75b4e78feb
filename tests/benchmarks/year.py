"""The record of a year: 500 cows pass three cameras three times a day, under the default budgets.

Names are given and not worked out, and one pass in twenty brings crops, enough to fill their budget.
Fails if the state outgrows its budgets, or a query ends up taking twice its time on day one, plus 5 ms.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from coatprint import state
from coatprint.config import Settings
from coatprint.herd.rounds import Rounds
from coatprint.messaging.history import Filter, select
from coatprint.tracking.coat import Shot
from ledger import Ledger
from pasture import AXES

DAY, START, CAMERAS = 86_400, 1.8e9, ("entry", "race", "exit")
CROP = np.random.default_rng(0).integers(0, 256, (64, 150, 3), np.uint8)


def milk(ledger, start, rng):
    with ledger.database:
        for place, cow in enumerate(rng.permutation(ledger.store.cows()).tolist()):
            for step, camera in enumerate(CAMERAS):
                stay = ledger.sight(cow, start + 8 * place + 12 * step, camera)
            ledger.herd.tags.add_read(stay.track, cow, stay.end)
            if rng.random() < 3 / 20:
                ledger.store.add_look(stay, AXES[0], [Shot(0, CROP, AXES[0])] * 4, True)
        ledger.herd.register.keep_to_budget()
        ledger.outbox.mark_delivered("broker", ledger.outbox.last_seq())
    ledger.storage.prepare()
    return stay


def time_queries(ledger, last):
    store, cow, since = ledger.store, ledger.store.cows()[7], last.end - 3600

    def events(**wanted):
        return list(select(ledger.database, Filter(**wanted)))

    def roll():
        (rounds := Rounds(store)).note(last)
        with ledger.database:
            return rounds.close(last.camera)

    queries = {
        "events --after": lambda: events(after=ledger.outbox.last_seq() - 1000),
        "events --since": lambda: events(since=since),
        "events --since --cow": lambda: events(since=last.end - DAY, cow=cow),
        "events --since --camera": lambda: events(since=since, camera="race"),
        "events --type cow": lambda: events(types=["cow"]),
        "where each cow was last": store.last_stays,
        "the latest sightings": lambda: store.latest(2000),
        "who is beside her": lambda: store.companions(last),
        "her tracks near a time": lambda: store.tracks_near(cow, last.end, 900),
        "whom she has met": lambda: store.ever_met(cow),
        "her tag reads": lambda: ledger.herd.tags.reads_of_cow(cow),
        "a round": roll,
    }

    def milliseconds(query):
        started = time.process_time()
        query()
        return 1000 * (time.process_time() - started)

    return {name: min(milliseconds(query) for _ in range(5)) for name, query in queries.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=365)
    days, rng = parser.parse_args().days, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name, state.writing(folder := Path(name)) as database:
        database.execute("PRAGMA synchronous = OFF")
        ledger, defaults = Ledger(database, folder, cows=500, is_live=True), Settings()
        for day in range(days):
            last = [milk(ledger, START + DAY * (day + milking / 3), rng) for milking in range(3)][-1]
            if day == 0:
                first = time_queries(ledger, last)
        final, size = time_queries(ledger, last), sum(each.stat().st_size for each in folder.iterdir()) / 1e6
        print(f"{ledger.outbox.last_seq()} events, of which {ledger.count('events')} are kept.")
        pictures = ledger.store.crop_bytes / 1e6
    print(f"The state takes {size:.0f} MB, {pictures:.0f} of them crops.")
    for query in first:
        print(f"{query}: {first[query]:.1f} ms on day one, {final[query]:.1f} ms at the end")
    is_slower = any(final[query] > 2 * first[query] + 5 for query in first)
    sys.exit(is_slower or size > defaults.history_megabytes + defaults.crop_megabytes)


if __name__ == "__main__":
    main()
