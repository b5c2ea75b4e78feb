"""What all decoders share: packets go in, and only the frames to analyse come out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import av
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import ColorRange

from coatprint.errors import CoatprintError
from coatprint.frame import Frame
from coatprint.tracking.geometry import Torso

Packet: TypeAlias = "av.Packet[av.VideoStream]"

MAX_PIXELS = 8192 * 4608


class Calm(NamedTuple):
    """A camera's view while analysis follows nothing that moves."""

    torso_length: tuple[float, float]
    region: Sequence[tuple[float, float]] | None = None
    cows: Sequence[Torso] = ()  # They stand or lie.


class Demand(NamedTuple):
    """What a camera's thread may ask of analysis, by the camera's name."""

    needs: Callable[[str, float], bool]  # Whether it would look at a frame of this time.
    calm: Callable[[str], Calm | None]
    # If cameras take turns: by what share of a step each is ahead. Otherwise they sample in step.
    phases: Mapping[str, float] = {}


ALL_FRAMES = Demand(lambda _camera, _time: True, lambda _camera: None)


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
    demand: Demand
    aspect: float | None = None  # The view's height over its width, if the pixels are not square.


class Decoder(ABC):
    pictures = 0  # How many it has decoded, wanted or not.
    damaged = False
    is_asleep = False
    has_woken = False  # At the last packet. Its frames are from the past, and none may be skipped.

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

    def __init__(self, feed: Feed) -> None:
        self._hz, self._phase = feed.hz, feed.demand.phases.get(feed.camera, 0)
        self._last_slot: int | None = None

    def wants(self, seconds: float) -> bool:
        slot = math.floor(seconds * self._hz + self._phase + 1e-3)
        wanted, self._last_slot = slot != self._last_slot, slot
        return wanted


def stamp_of(stream: av.VideoStream, timed: "Packet | av.VideoFrame") -> float | None:
    pts, unit = timed.pts, stream.time_base
    return None if pts is None or unit is None else pts * unit.numerator / unit.denominator


def is_full_range(video: VideoCodecContext | av.VideoFrame) -> bool:
    return video.color_range == ColorRange.JPEG or (video.format is not None and "j" in video.format.name)
