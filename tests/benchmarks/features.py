"""Times each command as a whole process, on a small input and on ten times as much.

Fails if one takes over eleven times as long, if `--help` takes 0.3 s, if the first frame is not analysed
within 2 s of the start, or if matching a track against 10,000 cows takes 20 ms.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parent.parent))
sys.path.insert(0, str(Path(__file__).parent.parent / "training"))

from barnyard import after_running, command, make_clip
from coatprint import state
from coatprint.config import Settings
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Passage
from coatprint.models.loading import load_models
from coatprint.models.shelf import Install
from coatprint.simulation.cow import random_cow
from coatprint.simulation.lane import Lane
from coatprint.simulation.portraits import Photographer
from coatprint.tracking.coat import Coat, Shot
from foreign import variant
from ledger import Ledger

MAX_GROWTH = 11
SAY_WHEN_ANALYSED = """
import os
from coatprint.pipeline import Pipeline
analyse = Pipeline.analyse
Pipeline.analyse = lambda *given: analyse(*given) or os._exit(0)
"""
RNG = np.random.default_rng(5)
MODELS = load_models(Settings(), Install())


def seconds(*arguments, name="coatprint"):
    started = time.perf_counter()
    command(name, *arguments)
    return time.perf_counter() - started


def fill(folder, cows, looks, sightings, crops=()):
    """Write a herd. With `crops`, each cow has hers, and otherwise only a random vector."""
    with state.writing(folder) as database, database:
        ledger = Ledger(database, folder, cows=cows)
        state.write_fact(database, "embedder", MODELS.embedder.identity)
        coats = (
            MODELS.embedder(crops) if len(crops) else RNG.normal(size=(cows, MODELS.embedder.spec.dimensions))
        )
        coats /= np.linalg.norm(coats, axis=1, keepdims=True)
        for day in range(sightings):
            for index, cow in enumerate(ledger.store.cows()):
                stay = ledger.sight(cow, 1.79e9 + 86_400 * day + 8 * index)
                if day < looks:
                    shots = [Shot(0, crops[index], coats[index])] * 4 if len(crops) else []
                    ledger.store.set_gallery(ledger.store.add_look(stay, coats[index], shots, True).id, cow)
    return coats


def matching(folder):
    """Return the median and the longest milliseconds to name a track, among 10,000 full galleries."""
    coats, times = fill(folder, 10_000, 12, 12), []
    with state.writing(folder) as database, threadpool_limits(1):  # As in a box.
        herd = Herd(HerdStore(database), MODELS.calibration, MODELS.embedder.strangers, 1e9)
        for index, coat in enumerate(coats[:100].astype(np.float32)):
            start = 1.8e9 + 5 * index
            passage = Passage(
                Stay(f"s{index}", f"t{index}", "lane", start, start + 4, start, "f"),
                Coat([Shot(start, np.zeros((8, 8, 3), np.uint8), coat)] * 5),
                True,
            )
            started = time.perf_counter()
            (verdict,) = herd.name([passage])
            times.append(1000 * (time.perf_counter() - started))
            assert verdict.cow == f"c{index:013}"
            herd.conclude(passage, [], True)
    return statistics.median(times), max(times)


def box_commands(folder, scale):
    herd = [random_cow(RNG, RNG.uniform(0.3, 0.7)) for _ in range(10)]
    clip = make_clip(folder / "lane.mp4", Lane(seed=4), herd, list(range(10))[:2] * scale).path
    yield f"run, {2 * scale} cows", seconds("run", f"--state={folder}/new", f"--camera=lane={clip}")
    capture = cv2.VideoCapture(str(clip))
    capture.set(cv2.CAP_PROP_POS_FRAMES, 35)
    cv2.imwrite(photo := str(folder / "photo.jpg"), cv2.resize(capture.read()[1], (1920, 1080)))
    yield f"detect, {30 * scale} photos", seconds("detect", *[photo] * 30 * scale)
    crops = list(Photographer(RNG, 96).crops(herd, 5)) * scale
    cv2.imwrite(crop := str(folder / "crop.jpg"), cv2.resize(crops[0], (384, 160)))
    yield f"embed, {100 * scale} crops", seconds("embed", "--out", folder / "v.npy", *[crop] * 100 * scale)

    cows, kept = 50 * scale, f"--state={folder}/state"
    fill(folder / "state", cows, 2, 200, crops)
    for options in ((), ("--format", "csv"), ("--cow", f"c{7:013}")):
        yield (
            " ".join(["events", *options[:2]]) + f", {201 * cows:,} stored",
            seconds("events", kept, *options),
        )
    (table := folder / "herd.csv").write_text(
        "cow,name\n" + "".join(f"c{n:013},Cow {n}\n" for n in range(cows))
    )
    pair = f"c{1:013}", f"c{2:013}"
    for action in (
        ("list",),
        ("show", pair[0]),
        ("export",),
        ("review",),
        ("import", table),
        ("merge", *pair),
        ("undo",),
    ):
        yield f"herd {action[0]}, {cows} cows", seconds("herd", *action, kept)
    yield f"backup, {cows} cows", seconds("backup", kept)
    (backup,) = (folder / "state" / "backups").glob("[!.]*")
    yield f"restore, {cows} cows", seconds("restore", backup, f"--state={folder}/restored")
    yield (
        f"models install, {8 * cows} crops",
        seconds("models", "install", "--force", variant(folder / "bundle"), kept),
    )


def training_commands(folder, scale):
    """One epoch of a tiny network each, so that loading and scoring are most of the time."""
    import farms

    from seasons import write_seasons

    def train(*arguments):
        return seconds(*arguments, name="coatprint-train")

    crops, frames = (
        farms.multicam(folder / "crops", cows=6 * scale),
        farms.mark(folder / "frames", "yolo-obb", farms.scenes(12 * scale)),
    )
    once = (*farms.TINY, "--epochs", 1)
    yield f"embedder, {96 * scale} crops", train("embedder", crops, "--out", folder / "embedder", *once)
    yield f"detector, {12 * scale} frames", train("detector", frames, "--out", folder / "detector", *once)
    yield (
        "export of both",
        seconds(
            folder / "embedder", folder / "detector", "--out", folder / "bundle", name="coatprint-export"
        ),
    )
    photos = write_seasons(folder / "seasons", ["Holstein"], cows=6 * scale, pictures=4)
    siglip = (
        "--backbone",
        "google/siglip-base-patch16-224",
        "--size",
        "64x32",
        "--metadata",
        "C",
        "--epochs",
        1,
    )
    yield f"mfa, {24 * scale} photos", train("mfa", photos, "--out", folder / "mfa", *siglip)
    yield (
        f"distil, {24 * scale} photos",
        train("distil", folder / "mfa", "--out", folder / "distilled", "--epochs", 1),
    )
    yield f"evaluate, {96 * scale} crops", train("evaluate", folder / "embedder")
    herd = [random_cow(RNG, RNG.uniform(0.3, 0.7)) for _ in range(2)]
    clip = make_clip(folder / "lane.mp4", Lane(seed=4), herd, [0, 1] * scale).path
    yield f"tracklets, {2 * scale} cows", train("tracklets", clip, "--out", folder / "tracklets")
    yield f"label, {2 * scale} cows", train("label", clip, "--out", folder / "labelled")
    (box := folder / "box").mkdir()
    farms.seen_by_a_box(box, 12 * scale)
    yield (
        f"adapt for 3 s, {48 * scale} tracks",
        train("adapt", "--state", box, "--minutes=0.05", "--only=embedder"),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--training", action="store_true", help="time coatprint-train and coatprint-export instead"
    )
    commands, faults = training_commands if parser.parse_args().training else box_commands, 0
    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), []
        os.environ |= {"XDG_STATE_HOME": name, "COATPRINT_CONFIG": str(folder / "none.toml")}
        (folder / "none.toml").touch()
        for scale in (1, 10):
            (folder / str(scale)).mkdir()
            times.append(list(commands(folder / str(scale), scale)))
        for (small, short), (large, long) in zip(*times, strict=True):
            print(f"{short:6.2f} s  {small:42} {long:6.2f} s  {large}")
            faults += long > MAX_GROWTH * short
        if commands is box_commands:
            helping, started = statistics.median(seconds("--help") for _ in range(5)), time.perf_counter()
            subprocess.run(
                [
                    *after_running(SAY_WHEN_ANALYSED),
                    "run",
                    f"--state={folder}/10/state",
                    f"--camera=lane={folder}/1/lane.mp4",
                ],
                check=True,
            )
            first = time.perf_counter() - started
            median, longest = matching(folder / "large")
            print(f"{helping:6.2f} s  --help\n{first:6.2f} s  to the first analysed frame, with 500 cows")
            print(f"{median:6.1f} ms to match against 10,000 cows, and at most {longest:.1f}")
            faults += helping >= 0.3 or first >= 2 or median >= 20
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
