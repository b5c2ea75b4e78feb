"""What is the matter with a live camera, from its connection and from its pictures."""

import math
from dataclasses import dataclass, field

import numpy as np

from coatprint.arrays import Image
from coatprint.choices import CameraState
from coatprint.frame import Frame

SILENT_SECONDS = 5.0
FROZEN_SECONDS = 60.0  # Longer than the time between key frames, each of which brings fresh noise.
DARK_SECONDS, DARK_LEVEL = 10.0, 20  # Of the brightest hundredth of the picture, from 0 to 255.
LOAD_SECONDS, SKIPPED_SHARE = 10.0, 0.2
IDLE_SECONDS = 60.0
# The share of pixels that differ when one still is encoded again. Half a level of noise changes over half.
SAME_PICTURE = 0.1
MOVED_LEVELS = 16  # One pixel that changes by this much is a cow coming in, and no rounding.
_SAMPLES = 48  # Pixels along each side.


@dataclass(frozen=True)
class Health:
    state: CameraState
    detail: str = ""

    @property
    def has_frames(self) -> bool:
        return self.state in ("healthy", "idle", "overloaded", "too_dark")


@dataclass
class Traffic:
    """What a stream's packets say about it. Times are the stream's own."""

    codec: str = ""
    key_interval: float | None = None
    _packets: int = 0
    _first: float = math.inf
    _last: float = -math.inf
    _last_key: float | None = None

    @property
    def seconds(self) -> float:
        return max(0, self._last - self._first)

    @property
    def fps(self) -> float | None:
        return (self._packets - 1) / self.seconds if self.seconds else None

    def count(self, stamp: float, is_key: bool) -> None:
        self._packets += 1
        self._first, self._last = min(self._first, stamp), max(self._last, stamp)
        if is_key:
            self.key_interval = None if self._last_key is None else stamp - self._last_key
            self._last_key = stamp


@dataclass
class Link:
    """What a camera's own thread knows. Times are monotonic."""

    health: Health = Health("connecting")
    alive: float = math.inf  # When the thread last came back from a library; infinite while it only waits.
    lagged: float = -math.inf  # When it last dropped video to keep up.
    slept: float = -math.inf  # When it last took a packet in its sleep.
    skipped: int = 0  # Frames that were due and never analysed.
    traffic: Traffic = field(default_factory=Traffic)


class Monitor:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.last_frame: float | None = None  # Its capture time.
        self._heard = self._changed = self._lit = self._had_cows = -math.inf
        self._is_crowded = False
        self._pixels: Image = np.zeros(0, np.uint8)  # Of the last picture that was new.
        self._window, self._taken, self._skipped = -math.inf, 0, 0

    def take(self, frame: Frame, now: float) -> bool:
        """Tell whether a frame shows the present. Those of a frozen camera do not."""
        if self.is_silent(now):
            self._lit = self._window = now
            self._taken, self._skipped = 0, self.link.skipped
        self.last_frame, self._heard = frame.time, now
        height, width = frame.luma.shape
        # Cameras write their clock along the top or the bottom, and it runs on over a frozen picture.
        middle = frame.luma[
            height // 6 : -height // 6 : max(1, height // _SAMPLES), :: max(1, width // _SAMPLES)
        ]
        pixels = middle.flatten()
        if _differ(pixels, self._pixels):
            self._changed, self._pixels = now, pixels
        if np.count_nonzero(pixels > DARK_LEVEL + (0 if frame.full_range else 14)) > pixels.size / 100:
            self._lit = now
        self._weigh_load(now)
        return now - self._changed < FROZEN_SECONDS

    def _weigh_load(self, now: float) -> None:
        self._taken += 1
        if now - self._window >= LOAD_SECONDS:
            skipped = self.link.skipped - self._skipped
            self._is_crowded = skipped > max(2, SKIPPED_SHARE * (skipped + self._taken))
            self._window, self._taken, self._skipped = now, 0, self.link.skipped

    def saw_cows(self, now: float) -> None:
        self._had_cows = now

    def is_silent(self, now: float) -> bool:
        # A sleeping camera gives few frames, so one that is lost must not count.
        is_asleep = now - self.link.slept <= SILENT_SECONDS
        return now - self._heard > SILENT_SECONDS * (3 if is_asleep else 1)

    def is_current(self, now: float) -> bool:
        """Tell whether the cows that it last showed may still be taken to be there."""
        return not self.is_silent(now) and now - self._changed < FROZEN_SECONDS

    def health(self, now: float) -> Health:
        if not (linked := self.link.health).has_frames:
            return linked
        if now - self.link.lagged < LOAD_SECONDS or (self._is_crowded and not self.is_silent(now)):
            return Health(
                "overloaded",
                "frames are skipped to stay live. Lower its resolution, or check the box and the network.",
            )
        if self.last_frame is None:
            return Health("waiting_for_key_frame")
        if self.is_silent(now):
            return Health("stalled", "its stream is open, but no new frame comes.")
        if now - self._lit >= DARK_SECONDS:
            return Health("too_dark", "its picture is black. Check the light, its infrared and its lens.")
        if not self.is_current(now):
            return Health("frozen", "it sends the same picture again and again. Restart it.")
        return Health("healthy" if now - self._had_cows < IDLE_SECONDS else "idle")


def _differ(pixels: Image, before: Image) -> bool:
    if pixels.shape != before.shape:
        return True
    change = np.abs(pixels.astype(np.int16) - before)
    return bool(
        np.count_nonzero(change) > SAME_PICTURE * change.size or change.max(initial=0) >= MOVED_LEVELS
    )
