"""Answers a stopped box's review questions from a lane's truth file, through the API, and counts second ids.

The truth has `videos`, each with a `camera`, a `start` and `passes`; a pass has its `cow`, and a `path`
like a sighting's. An id belongs to the cow of its first sighting.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from coatprint.times import parse_time
from servers import wait_for
from visitor import served


def true_cow(videos, sighting):
    seconds, x, y, *_ = sighting["path"][len(sighting["path"]) // 2]
    distances = {}
    for video in (each for each in videos if each["camera"] == sighting["camera"]):
        time = parse_time(sighting["start"]) + seconds - parse_time(video["start"])
        for each in video["passes"]:
            times, xs, ys, *_ = np.transpose(each["path"])
            if times[0] <= time <= times[-1]:
                distances[each["cow"]] = np.hypot(
                    np.interp(time, times, xs) - x, np.interp(time, times, ys) - y
                )
    return min(distances, key=distances.get, default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path)
    parser.add_argument("state", type=Path)
    parser.add_argument("--answers", type=int, default=30)
    options = parser.parse_args()
    videos = json.loads(options.truth.read_text())["videos"]
    with served(options.state) as page:
        truth = {e["track"]: true_cow(videos, e) for e in page.all("/api/events?type=sighting", "events")}

        def second_ids():
            cows = [page.get(f"/api/cows/{each['cow']}") for each in page.all("/api/cows", "cows")]
            return len(cows) - len({truth[each["gallery"][0]["track"]] for each in cows})

        before, answers = second_ids(), ""
        for _ in range(options.answers):
            found = wait_for(
                lambda: not (found := page.get("/api/review"))["searching"] and found, "questions"
            )
            if not found["questions"]:
                break
            question = found["questions"][0]
            is_same = len({truth[side["pictures"][0]["track"]] for side in question["sides"]}) == 1
            page.edit(**question["same" if is_same else "different"])
            answers += "ny"[is_same].upper() if question["kind"] == "ids" else "ny"[is_same]
        after = second_ids()
    print(f"{len(answers)} answers ({answers}) took the second ids from {before} to {after}.")
    sys.exit(after > before / 2)


if __name__ == "__main__":
    main()
