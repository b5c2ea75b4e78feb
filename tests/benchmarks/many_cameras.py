"""Twenty busy 640x360 cameras, live. Their players, mediamtx and Mosquitto share the machine with the box.

The delay runs from a frame's capture time, the soonest that it could have arrived, to its `identity`
at a subscriber. Fails at 1 GB, at a 99th percentile of 300 ms, or if a camera reports `overloaded`.
"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from barn import Barn, usage

from coatprint.benchmark import film_busy_lane
from coatprint.times import parse_time
from servers import StreamingCamera, wait_for

MAX_MEGABYTES, MAX_DELAY = 1000, 0.3


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--video", type=Path, help="a recording to play in place of the simulated one")
    options = parser.parse_args()
    with Barn() as barn:
        if not (video := options.video):
            film_busy_lane(video := barn.folder / "busy.mp4", 360, cows=15)
        names = [f"lane{number}" for number in range(options.cameras)]
        for name in names:
            barn.keep(StreamingCamera(barn.server, name, video))
            time.sleep(0.137)  # Real cameras are not in step.
        box, subscriber = barn.start_box(*names), barn.subscriber
        wait_for(
            lambda: len({each["camera"] for each in subscriber.on("camera/+/identity")}) == len(names),
            "all cameras",
        )
        time.sleep(5)
        overloaded = {name for name in names if subscriber.states(name)[-1] == "overloaded"}
        first, cpu, megabytes = len(subscriber.messages), cpu_seconds(box), 0
        for _ in range(round(options.seconds)):
            time.sleep(1)
            megabytes = max(megabytes, usage(box)[0])
        cores, messages = (cpu_seconds(box) - cpu) / options.seconds, subscriber.messages[first:]
    events = [
        (each.timestamp + time.time() - time.monotonic(), json.loads(each.payload or "{}"))
        for each in messages
    ]
    live = [(heard, each) for heard, each in events if each.get("type") == "identity" and not each["ended"]]
    delays = [heard - parse_time(each["time"]) for heard, each in live]
    counts = Counter(each["camera"] for _, each in live)
    overloaded |= {each["camera"] for _, each in events if each.get("state") == "overloaded"}
    report = {
        "cameras": len(names),
        "cores": round(cores, 2),
        "megabytes": round(megabytes),
        "median_ms": round(1000 * np.median(delays)),
        "p99_ms": round(1000 * np.percentile(delays, 99)),
        "identities_of_a_camera": [min(counts[name] for name in names), max(counts.values())],
        "overloaded": len(overloaded),
    }
    print(json.dumps(report))
    return bool(megabytes >= MAX_MEGABYTES or np.percentile(delays, 99) >= MAX_DELAY or overloaded)


if __name__ == "__main__":
    sys.exit(main())
