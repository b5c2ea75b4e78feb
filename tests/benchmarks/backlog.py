"""A live box starts with 100,000 unsent events. Fails unless they drain in two minutes, beside live ones."""

import argparse
import json
import sys
import time

import numpy as np
from barn import Barn, usage

from coatprint import state
from coatprint.times import parse_time
from ledger import Ledger

MAX_SECONDS, MAX_LIVE_DELAY, MAX_GROWTH_MEGABYTES = 120, 1.0, 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=100_000)
    count, seqs, delays, megabytes = parser.parse_args().events, set(), [], []

    def hear(_client, _data, message):
        event = json.loads(message.payload or "{}")
        seqs.add(event.get("seq", 0))
        if event.get("type") == "identity" and not event["ended"] and len(seqs) <= count:
            delays.append(time.time() - parse_time(event["time"]))

    with Barn() as barn:
        with state.writing(barn.folder / "state") as database:
            Ledger(database, barn.folder / "state", cows=500).fill(count - 500)
        barn.subscriber.client.on_message = hear
        barn.film("lane")
        box, started = barn.start_box("lane"), time.monotonic()
        while len(seqs) <= count and time.monotonic() - started < 5 * MAX_SECONDS:
            megabytes += [usage(box)[0]] * bool(delays)
            time.sleep(0.2)
        seconds = time.monotonic() - started
    early, late = (max(each) for each in np.array_split(megabytes, 2))
    print(f"{len(seqs) - 1} events in {seconds:.1f} s from the box's start.")
    print(f"Peak resident MB: {early:.0f} in the first half, {late:.0f} in the second.")
    print(
        f"{len(delays)} live events took {np.median(delays):.2f} s from capture, at most {max(delays):.2f}."
    )
    sys.exit(
        bool(seconds > MAX_SECONDS or max(delays) > MAX_LIVE_DELAY or late - early > MAX_GROWTH_MEGABYTES)
    )


if __name__ == "__main__":
    main()
