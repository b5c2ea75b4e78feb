"""Times the page's API over HTTP, on 5,000 cows with full galleries and a million sightings.

Edits are timed on a box that runs on the same state. Fails if any call takes 300 ms.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from barnyard import BIN
from coatprint import state
from coatprint.config import Settings
from coatprint.models.loading import load_models
from coatprint.models.shelf import Install
from coatprint.pictures import as_jpeg
from coatprint.times import format_time
from ledger import Ledger
from pasture import CROP
from servers import free_port, wait_for
from visitor import Visitor

COWS, MILKINGS, CAMERAS = 5000, 67, ("entry", "race", "exit")
START, TARGET = 1.79e9, 300


def fill(folder):
    rng, jpeg = np.random.default_rng(0), as_jpeg(CROP[:16, :32])
    with state.writing(folder) as database, database:
        database.execute("PRAGMA cache_size = -2000000")
        ledger = Ledger(database, folder, cows=COWS)
        cows, coats = ledger.store.cows(), rng.normal(size=(COWS, 128))
        state.write_fact(database, "embedder", load_models(Settings(), Install()).embedder.identity)
        ledger.track.path = ledger.track.path[:2]
        for milking in range(MILKINGS):
            away = 100 * (milking > MILKINGS - 5)
            for place, index in enumerate(rng.permutation(range(away, COWS))):
                for step, camera in enumerate(CAMERAS):
                    stay = ledger.sight(cows[index], START + 28_800 * milking + 5 * place + step, camera)
                if milking < 12:
                    vector = coats[index] + rng.normal(0, 0.5, 128)
                    look = ledger.store.add_look(stay, vector / np.linalg.norm(vector), [], True)
                    database.execute("INSERT INTO crops (look, jpeg) VALUES (?, ?)", (look.id, jpeg))
                    ledger.store.set_gallery(look.id, cows[index])
        for number, cow in enumerate(cows[::2]):
            ledger.store.name_cow(cow, f"Cow {number}")
            ledger.herd.tags.bind(cow, f"999{number:012}")
        ledger.outbox.mark_delivered("broker", ledger.outbox.last_seq())


def milliseconds(call):
    time.sleep(0.5)
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def time_calls(page):
    cow, other = (each["cow"] for each in page.get("/api/cows?offset=3000&limit=2")["cows"])
    middle = format_time(START + 28_800 * MILKINGS / 2)
    paths = [
        *("/", "/healthz", "/metrics", "/api/status", "/api/cameras", "/api/quality?days=90"),
        *(f"/api/cows?{each}" for each in ("", "order=seen&offset=4000", "search=cow+42", "show=overdue")),
        *(f"/api/cows/{cow}", "/api/cows/cow%20300", "/api/pictures/50000.jpg"),
        *(f"/api/sightings?{e}" for e in ("", f"cow={cow}&limit=500", "camera=none", f"until={middle}")),
        page.get(f"/api/sightings?camera=race&until={middle}")["next"],
        *(f"/api/events?{each}" for each in ("after=500000", f"cow={cow}", f"since={middle}", "camera=none")),
        *(
            "/api/events?type=merge",
            "/api/events?type=correction",
            f"/api/events?until={middle}&after=400000",
        ),
    ]
    times = {
        path: [
            milliseconds(lambda path=path: page.ask(path).status == 200 or sys.exit(path)) for _ in range(3)
        ]
        for path in paths
    }
    edits = {"name": {"name": "Daisy"}, "merge": {"other": other}, "retire": {}}
    for action, more in edits.items():
        for _ in range(3):
            times.setdefault(action, []).append(
                milliseconds(lambda a=action, m=more: page.edit(action=a, cow=cow, **m))
            )
            times.setdefault("undo", []).append(milliseconds(lambda: page.edit(action="undo")))
    times["/api/review"] = [milliseconds(lambda: page.get("/api/review")) for _ in range(20)]
    assert page.get("/api/review")["questions"]
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state", type=Path, help="keep it here, for the next time")
    with tempfile.TemporaryDirectory() as name:
        if not ((folder := parser.parse_args().state or Path(name)) / state.DATABASE).exists():
            fill(folder)
        page, nowhere = Visitor(), f"127.0.0.1:{free_port()}"
        flags = [f"--state={folder}", f"--http={page.listen}", f"--broker=mqtt://{nowhere}"]
        with subprocess.Popen(
            [BIN / "coatprint", "run", *flags, f"--camera=entry=rtsp://{nowhere}/a"]
        ) as box:
            try:
                wait_for(lambda: page.ask("/healthz").status == 200, "the box")
                times = time_calls(page)
            finally:
                box.terminate()
    for call, each in times.items():
        print(f"{statistics.median(each):5.0f} ms, at most {max(each):5.0f}  {call}")
    sys.exit(max(map(max, times.values())) >= TARGET)


if __name__ == "__main__":
    main()
