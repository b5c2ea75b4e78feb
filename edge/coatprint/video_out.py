"""Draws the record on the recordings that it came from, at their own frame rate."""

import json
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from coatprint.arrays import Image
from coatprint.drawing import Mark, drawn
from coatprint.errors import CoatprintError
from coatprint.herd.store import HerdStore
from coatprint.messaging.history import Filter, select
from coatprint.progress import PROGRESS_SECONDS, checkpoint
from coatprint.times import parse_time
from coatprint.tracking.geometry import Torso
from coatprint.tracking.track import place_on
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording
from coatprint.video.writing import write_recording

log = logging.getLogger(__name__)

SUFFIXES = (".mp4", ".mkv")
MAX_WIDTH, MAX_FPS = 1920, 30

_Path = list[tuple[float, Torso]]


def destinations(out: Path, recordings: Sequence[Recording]) -> list[Path]:
    """Check them before any work. With several cameras, each file's name ends in its camera's."""
    if not recordings:
        raise CoatprintError("--video-out is for recordings. Live cameras are drawn on the page.")
    if out.suffix.lower() not in SUFFIXES or not out.parent.is_dir():
        raise CoatprintError(f"Give --video-out an .mp4 or .mkv file in a folder that exists, not {out}.")
    paths = [out.with_stem(f"{out.stem}-{each.camera}") for each in recordings] if recordings[1:] else [out]
    for path in filter(Path.exists, paths):
        raise CoatprintError(f"{path} exists. Remove it, or give --video-out another name.")
    return paths


def draw_on(recording: Recording, database: sqlite3.Connection, out: Path) -> None:
    """Each cow has the name that she ended up with, also where that came as a correction."""
    fps, partial = min(MAX_FPS, max(1, round(recording.fps))), out.with_name(f".partial-{out.name}")
    try:
        pictures = _pictures(recording, fps, deque(_sightings(database, recording)))
        write_recording(partial, pictures, fps, recording.start if recording.clock_ok else None)
        partial.rename(out)
    finally:
        partial.unlink(missing_ok=True)
    log.info("Wrote %s.", out)


def _sightings(database: sqlite3.Connection, recording: Recording) -> list[tuple[_Path, Mark]]:
    """Their y is still a share of the picture's height."""
    store, found = HerdStore(database), []
    until = recording.start + recording.duration + 1 if recording.duration else None
    wanted = Filter(camera=recording.camera, since=recording.start, until=until)
    for payload, cow in select(database, wanted):
        event = json.loads(payload)
        if (
            (stay := store.stay(event["id"]))
            and "/" in stay.footage
            and not stay.footage.startswith(recording.source)
        ):
            continue
        path = [(parse_time(event["start"]) + seconds, Torso(*torso)) for seconds, *torso in event["path"]]
        found.append((path, Mark(path[0][1], cow, cow and store.tag_of(cow), cow and store.name_of(cow))))
    return sorted(found, key=lambda each: each[0][0][0])


def _pictures(recording: Recording, fps: int, coming: deque[tuple[_Path, Mark]]) -> Iterator[Image]:
    every_frame = Recording(recording.camera, recording.path, recording.start, fps, 0, recording.aspect)
    in_view: list[tuple[_Path, Mark]] = []
    written, shown = 0, time.monotonic()
    for frame in every_frame.frames(Decoders()):
        checkpoint.get()()
        while coming and coming[0][0][0][0] <= frame.time:
            in_view.append(coming.popleft())
        in_view = [(path, mark) for path, mark in in_view if frame.time <= path[-1][0]]
        marks = [
            mark._replace(torso=torso._replace(y=torso.y * frame.aspect))
            for path, mark in in_view
            if (torso := place_on(path, frame.time))
        ]
        picture, seconds = drawn(frame, marks, MAX_WIDTH), frame.time - recording.start
        while written <= seconds * fps + 0.5:  # A gap in the recording is filled, so that times stay true.
            written += 1
            yield picture
        if time.monotonic() - shown >= PROGRESS_SECONDS:
            log.info("Drawing on %s: at %d s.", recording.path, seconds)
            shown = time.monotonic()
