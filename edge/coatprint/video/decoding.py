"""What all decoders share: packets go in, and only the frames to analyse come out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import av
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import ColorRange

from coatprint.errors import CoatprintError
from coatprint.frame import Frame

Packet: TypeAlias = "av.Packet[av.VideoStream]"
Needs = Callable[[str, float], bool]  # Whether analysis needs this camera's frame of this time.

MAX_PIXELS = 8192 * 4608


def all_frames(_camera: str, _time: float) -> bool:
    return True


class DecoderError(CoatprintError):
    """A hardware decoder cannot start, or cannot go on."""


@dataclass(frozen=True)
class Feed:
    """What a decoder must know about a camera and its clock."""

    camera: str
    hz: float
    torso_length: float  # The least share of the picture's width that a torso takes up.
    seconds_of: Callable[[float | None], float]  # From a picture's timestamp to the source's time line.
    time_of: Callable[[float], float]  # From there to capture time.
    needs: Needs


class Decoder(ABC):
    pictures = 0  # How many it has decoded, wanted or not.
    damaged = False

    @abstractmethod
    def decode(self, packet: Packet, seconds: float | None) -> Iterator[Frame]:
        """Take the next packet, and its place on the time line if it has one."""

    def finish(self) -> Iterator[Frame]:
        """Yield the frames that were still on their way when the stream ended."""
        return iter(())

    def close(self) -> None:  # noqa: B027  Most have nothing to close.
        pass


class Sampler:
    """Picks the first frame of each 1/hz seconds, so the rate is right at any frame rate."""

    def __init__(self, hz: float) -> None:
        self._hz = hz
        self._last_slot: int | None = None

    def wants(self, seconds: float) -> bool:
        slot = math.floor(seconds * self._hz + 1e-3)
        wanted, self._last_slot = slot != self._last_slot, slot
        return wanted


def stamp_of(stream: av.VideoStream, timed: "Packet | av.VideoFrame") -> float | None:
    return None if timed.pts is None or stream.time_base is None else float(timed.pts * stream.time_base)


def is_full_range(video: VideoCodecContext | av.VideoFrame) -> bool:
    return video.color_range == ColorRange.JPEG or (video.format is not None and "j" in video.format.name)
