"""What files and live streams share: decoding, and choosing the frames to analyse."""

import math
from collections.abc import Callable
from typing import TypeAlias

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from coatprint.arrays import Image
from coatprint.frame import Frame

Packet: TypeAlias = "av.Packet[av.VideoStream]"
Needs = Callable[[str, float], bool]  # Whether analysis needs this camera's frame of this time.

MAX_PIXELS = 8192 * 4608
LARGE_TORSO_PIXELS = 384
MAX_HELD_PACKETS = 60
_PLANAR = {
    f"yuv{variant}{sampling}p" for variant in ("", "j") for sampling in ("420", "444")
}  # Their planes have one shape.


def all_frames(_camera: str, _time: float) -> bool:
    return True


def prepare(stream: av.VideoStream, torso_length: float) -> None:
    """`torso_length` is the least share of the picture's width that a torso takes up."""
    decoder = stream.codec_context
    # Cameras already decode side by side, and a decoder's own threads add cost, memory and delay.
    decoder.thread_count = 1
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    if decoder.name == "h264" and decoder.width * torso_length >= LARGE_TORSO_PIXELS:
        # Smoothing block edges is a fifth of the decoding, and scaling down does it anyway.
        decoder.options["skip_loop_filter"] = "all"


def to_frame(picture: av.VideoFrame, camera: str, time: float) -> Frame:
    """Wrap the decoder's planes without copying them."""
    if picture.format.name not in _PLANAR:
        picture = picture.reformat(
            format="yuv420p", dst_color_range=ColorRange.MPEG, src_color_range=picture.color_range
        )
    luma, blue, red = (_pixels(plane) for plane in picture.planes)
    full_range = picture.color_range == ColorRange.JPEG or "j" in picture.format.name
    return Frame(camera, time, luma, (blue, red), full_range)


def _pixels(plane: av.video.plane.VideoPlane) -> Image:
    rows = np.frombuffer(memoryview(plane), np.uint8, plane.height * plane.line_size)
    return rows.reshape(plane.height, plane.line_size)[:, : plane.width]


class Sampler:
    """Picks the first frame of each 1/hz seconds, so the rate is right at any frame rate."""

    def __init__(self, hz: float) -> None:
        self._hz = hz
        self._last_slot: int | None = None

    def wants(self, seconds: float) -> bool:
        slot = math.floor(seconds * self._hz + 1e-3)
        wanted, self._last_slot = slot != self._last_slot, slot
        return wanted


class Holdback:
    """Keeps packets from the decoder until a wanted frame needs them. Those before a key frame never are."""

    def __init__(self, stream: av.VideoStream, hz: float, is_needed: Callable[[float], bool]) -> None:
        self._decoder, self._sampler, self._is_needed = stream.codec_context, Sampler(hz), is_needed
        self._held: list[Packet] = []
        self._whole_pictures = 0

    def release(self, packet: Packet, seconds: float | None) -> list[Packet]:
        """Return the packets to decode now. `seconds` is this one's time, if it has one."""
        # With intra refresh, later "key frames" lean on earlier ones. Two whole ones rule that out.
        if packet.is_keyframe and self._whole_pictures >= 2:
            self._held.clear()
        self._held.append(packet)
        wanted = seconds is None or (self._sampler.wants(seconds) and self._is_needed(seconds))
        if wanted or self._decoder.has_b_frames or len(self._held) >= MAX_HELD_PACKETS:
            released, self._held = self._held, []
            return released
        return []

    def notice(self, picture: av.VideoFrame) -> None:
        self._whole_pictures += picture.key_frame and picture.pict_type == PictureType.I
