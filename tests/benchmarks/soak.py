"""An hour of cameras that drop out, hang and come back, and of broker restarts.

Fails if memory, threads or descriptors grow, if a camera takes over 15 seconds to be analysed again, or if an
event is missing.
"""

import argparse
import json
import random
import signal
import sys
import time

import numpy as np
from barn import Barn, usage

from coatprint.times import parse_time
from servers import wait_for

CAMERAS = ("steady", "flaky", "silent")
MAX_RETURN_SECONDS, MAX_GROWTH_MEGABYTES = 15, 10


def flap(barn, cameras, rng):
    """Break something for a while. Return the cameras that it cost, and when they were back."""
    fault, seconds = rng.choice(["drop", "drop", "silence", "hang", "crash", "broker"]), rng.uniform(7, 40)
    lost = {"drop": ["flaky"], "silence": ["silent"], "broker": []}.get(fault, CAMERAS)
    if fault == "drop":
        cameras["flaky"].stop()
    elif fault == "silence":
        cameras["silent"].is_silent = True
    elif fault == "hang":
        barn.server.process.send_signal(signal.SIGSTOP)
    else:
        (barn.server.kill if fault == "crash" else barn.broker.stop)()
    time.sleep(seconds)
    if fault == "hang":
        barn.server.process.send_signal(signal.SIGCONT)
    elif fault in ("crash", "broker"):
        (barn.server if fault == "crash" else barn.broker).start()
    for name in lost:
        cameras[name].stop()
        cameras[name] = barn.film(name)
    return lost, time.time()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    options, rng, usages, returns, seqs = parser.parse_args(), random.Random(0), [], [], set()
    with Barn() as barn:
        cameras, subscriber = {name: barn.film(name) for name in CAMERAS}, barn.subscriber
        box, deadline = barn.start_box(*CAMERAS), time.monotonic() + 60 * options.minutes

        def analysed(camera, since):
            statuses = [each for each in subscriber.on(f"camera/{camera}/status") if each["online"]]
            return next((at for each in statuses if (at := parse_time(each["time"])) > since), None)

        time.sleep(20)
        while time.monotonic() < deadline:
            began = time.time()
            lost, back = flap(barn, cameras, rng)
            for name in lost:
                returns.append(wait_for(lambda: analysed(name, max(began + 6, back - 1)), name, 120) - back)  # noqa: B023
            time.sleep(10)
            usages.append(usage(box))
            heard, subscriber.messages = subscriber.messages, []
            seqs |= {json.loads(each.payload).get("seq") for each in heard if each.payload}
        box.terminate()
        exited = box.wait(20)
        time.sleep(2)
        seqs |= {each["seq"] for each in subscriber.record()}
        last = subscriber.on("status")[-1]["storage"]["last_seq"]

    quarters = np.array([np.median(each, axis=0) for each in np.array_split(usages, 4)])
    missing = len(set(range(1, last + 1)) - seqs)
    for name, values in zip(("Resident MB", "Threads", "Descriptors"), quarters.T, strict=True):
        print(f"{name}, the median of each quarter: {', '.join(f'{each:.0f}' for each in values)}")
    print(
        f"{len(usages)} faults. {len(returns)} returns of a camera: median {np.median(returns):.1f} s,",
        end=" ",
    )
    print(f"slowest {max(returns):.1f} s. {missing} of {last} events are missing.")
    grown = quarters[3] - quarters[1] > (MAX_GROWTH_MEGABYTES, 0, 1)
    sys.exit(bool(exited or missing or grown.any() or max(returns) > MAX_RETURN_SECONDS))


if __name__ == "__main__":
    main()
