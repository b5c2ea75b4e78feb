"""A bounded sample of whole frames, the box's misses among them, for a detector to learn this farm from."""

import sqlite3
from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np

from coatprint.arrays import Image
from coatprint.frame import Frame
from coatprint.pictures import as_jpeg, from_jpeg
from coatprint.tracking.geometry import Size

Kind = Literal["cows", "motion", "empty"]  # What the box made of the clip's first frame.

FRAMES, SPACING = 4, 0.35  # In a clip, and seconds between them: enough to see who walks which way.
MAX_GAP, MAX_STILL_GAP = 4 * SPACING, 5.0  # A sleeping camera gives few frames.
QUOTAS: dict[Kind, int] = {"cows": 60, "motion": 40, "empty": 20}  # Clips of each camera.
# The wait before the next clip of a kind grows with each one kept, so the sample soon spans days and nights.
FIRST_WAIT, WAIT_GROWTH, LONGEST_WAIT = 8.0, 1.3, 3600.0
TORSO_PIXELS = 128
MAX_WIDTH = 1920
_MOVED_LEVELS, _MOVED_SHARE = 20, 0.01


@dataclass(frozen=True)
class Clip:
    id: int
    kind: Kind
    torso_length: tuple[float, float]

    def frames(self, database: sqlite3.Connection) -> list[tuple[float, Image]]:
        """Return those that are still stored and can be read, with their times."""
        rows = database.execute("SELECT time, jpeg FROM frames WHERE clip = ? ORDER BY time", (self.id,))
        return [(time, picture) for time, jpeg in rows if (picture := from_jpeg(jpeg)) is not None]


@dataclass
class _Camera:
    next_at: dict[Kind, float] = field(default_factory=dict)
    thumbnail: Image | None = None
    kind: Kind = "empty"
    frames: list[tuple[float, bytes]] = field(default_factory=list)


class ClipKeeper:
    def __init__(self, database: sqlite3.Connection, budget: float) -> None:
        """The budget is in bytes."""
        self._database, self._budget = database, budget
        self._cameras: dict[str, _Camera] = {}
        self.has_room = True  # On the disk.
        with database:
            self._keep_to_budget()

    def offer(self, frame: Frame, grey: Image, has_cows: bool, torso_length: tuple[float, float]) -> None:
        """Take each analysed frame, with the small grey copy that the detector saw."""
        if not (self._budget and self.has_room):
            return
        if (camera := self._cameras.get(frame.camera)) is None:
            camera = self._cameras[frame.camera] = _Camera(
                {kind: self._next_at(frame.camera, kind) for kind in QUOTAS}
            )
        before, camera.thumbnail = camera.thumbnail, grey[::8, ::8].copy()
        has_moved = _has_moved(before, camera.thumbnail)
        longest = MAX_GAP if has_moved else MAX_STILL_GAP
        if camera.frames and not 0 < frame.time - camera.frames[-1][0] < longest:
            camera.frames = []
        if not camera.frames:
            camera.kind = "cows" if has_cows else "motion" if has_moved else "empty"
            if 0 < camera.next_at[camera.kind] - frame.time <= LONGEST_WAIT:  # A clock may also step back.
                return
        elif frame.time - camera.frames[-1][0] < SPACING:
            return
        camera.frames.append((frame.time, as_jpeg(frame.bgr(kept_size(frame.size, torso_length)))))
        if len(camera.frames) == FRAMES:
            with self._database:
                self._store(frame.camera, camera, torso_length)
            camera.next_at[camera.kind] = self._next_at(frame.camera, camera.kind)

    def _next_at(self, camera: str, kind: Kind) -> float:
        query = "SELECT count(*), time, max(id) FROM clips WHERE camera = ? AND kind = ?"
        count, latest, _ = self._database.execute(query, (camera, kind)).fetchone()
        return float(latest + min(FIRST_WAIT * WAIT_GROWTH**count, LONGEST_WAIT)) if count else -np.inf

    def _store(self, name: str, camera: _Camera, torso_length: tuple[float, float]) -> None:
        frames, camera.frames = camera.frames, []
        sql, size = self._database.execute, sum(len(jpeg) for _, jpeg in frames)
        values = (name, camera.kind, frames[0][0], *torso_length, size)
        clip = sql("INSERT INTO clips VALUES (NULL, ?, ?, ?, ?, ?, ?)", values).lastrowid
        self._database.executemany("INSERT INTO frames VALUES (?, ?, ?)", [(clip, *each) for each in frames])
        sql(
            "DELETE FROM clips WHERE id IN "
            "(SELECT id FROM clips WHERE camera = ? AND kind = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
            (name, camera.kind, QUOTAS[camera.kind]),
        )
        self._keep_to_budget()

    def _keep_to_budget(self) -> None:
        while self._database.execute("SELECT total(bytes) FROM clips").fetchone()[0] > self._budget:
            self.give_up_clip()

    def give_up_clip(self) -> bool:
        """Delete the oldest of the camera and kind that has most, in the caller's transaction."""
        fullest = "SELECT min(id) FROM clips GROUP BY camera, kind ORDER BY count(*) DESC, min(id) LIMIT 1"
        return bool(self._database.execute(f"DELETE FROM clips WHERE id = ({fullest})").rowcount)


def _has_moved(before: Image | None, after: Image) -> bool:
    if before is None or before.shape != after.shape:
        return False
    return bool((cv2.absdiff(before, after) > _MOVED_LEVELS).mean() > _MOVED_SHARE)


def kept_size(size: Size, torso_length: tuple[float, float]) -> Size:
    width = min(size[0], MAX_WIDTH, round(TORSO_PIXELS / torso_length[0]))
    return width, max(1, round(width * size[1] / size[0]))


def stored_clips(database: sqlite3.Connection) -> list[Clip]:
    """Return the newest of each camera and kind first, then the next newest, and so on."""
    rows = database.execute(
        "SELECT id, kind, far, near FROM clips "
        "ORDER BY row_number() OVER (PARTITION BY camera, kind ORDER BY id DESC), id DESC"
    )
    return [Clip(clip, kind, (far, near)) for clip, kind, far, near in rows]
