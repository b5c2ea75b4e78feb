"""Decoding with FFmpeg through PyAV: in software, or on a PC's GPU with NVDEC."""

from collections.abc import Iterator
from contextlib import suppress

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from coatprint.arrays import Image
from coatprint.frame import Frame
from coatprint.video.decoding import (
    MAX_PIXELS,
    Decoder,
    DecoderError,
    Feed,
    Packet,
    Sampler,
    is_full_range,
    stamp_of,
)

LARGE_TORSO_PIXELS = 384
MAX_HELD_PACKETS = 60
# The planes of these formats have one shape.
_PLANAR = {f"yuv{variant}{sampling}p" for variant in ("", "j") for sampling in ("420", "444")}


class FfmpegDecoder(Decoder):
    """Holds packets back until a wanted frame needs them. Those just before a key frame never are."""

    def __init__(self, stream: av.VideoStream, feed: Feed, context: VideoCodecContext) -> None:
        self._stream, self._feed, self._context = stream, feed, context
        self._packet_sampler, self._picture_sampler = Sampler(feed), Sampler(feed)
        self._held: list[tuple[Packet, float | None]] = []
        self._whole_pictures = 0
        self._is_owed = False  # A wanted packet may hold half a picture, which the next one completes.
        if context.is_open:
            context.flush_buffers()
            return
        _set_up(context, context.width * feed.torso_length)

    def decode(self, packet: Packet, seconds: float | None) -> Iterator[Frame]:
        feed = self._feed
        for needed, its_seconds in self._release(packet, seconds):
            for picture in self._pictures(needed):
                self.pictures += 1
                self.damaged |= picture.is_corrupt
                self._whole_pictures += _is_whole(picture)
                shown = feed.seconds_of(stamp_of(self._stream, picture))
                # Only the packets' time line has heard of those that were never decoded.
                if its_seconds is not None and not self._context.has_b_frames:
                    shown = its_seconds
                is_asked_for = (needed is packet and self._is_owed) or self._context.has_b_frames
                if self._picture_sampler.wants(shown) and is_asked_for:
                    self._is_owed = False
                    yield to_frame(picture, feed.camera, feed.time_of(shown))

    def _release(self, packet: Packet, seconds: float | None) -> list[tuple[Packet, float | None]]:
        # With intra refresh, later "key frames" lean on earlier ones. Two whole ones rule that out.
        if packet.is_keyframe and self._whole_pictures >= 2:
            self._held.clear()
        self._held.append((packet, seconds))
        self._is_owed |= seconds is None or (
            self._packet_sampler.wants(seconds)
            and self._feed.demand.needs(self._feed.camera, self._feed.time_of(seconds))
        )
        if self._is_owed or self._context.has_b_frames or len(self._held) >= MAX_HELD_PACKETS:
            released, self._held = self._held, []
            return released
        return []

    def _pictures(self, packet: Packet) -> list[av.VideoFrame]:
        try:
            return self._context.decode(packet)
        except av.FFmpegError:  # Usual until a live stream's first key frame, and after a lost packet.
            self.damaged = True
            return []


class Scout:
    """Decodes single packets, apart from the stream's own decoder, which it would confuse."""

    def __init__(self, stream: av.VideoStream, feed: Feed) -> None:
        self._source, self._torso_length = stream.codec_context, feed.torso_length
        self._context: VideoCodecContext | None = None
        self._key: Packet | None = None  # If it was the last that was decoded.
        # For H.265, FFmpeg puts plain grey in place of missing frames, on which a dark cow leaves no trace.
        self.can_glimpse = self._source.name == "h264"

    def key_frame(self, packet: Packet, camera: str, time: float) -> Frame | None:
        """Return None unless decoding could start from here, and go on in the order of the packets."""
        if self._source.has_b_frames:
            return None
        if self._context is None or self._context.has_b_frames:  # A glimpse can look like reordering.
            context = av.CodecContext.create(self._source.name, "r")
            assert isinstance(context, VideoCodecContext)
            _set_up(context, self._source.width * self._torso_length)
            context.options |= {"flags": "+output_corrupt+low_delay", "flags2": "+showall"}
            self._context, context.extradata = context, self._source.extradata
        picture, self._key = self._picture(packet), packet
        return to_frame(picture, camera, time) if picture and _is_whole(picture) else None

    def glimpse(self, key: Packet, packet: Packet) -> Frame | None:
        """Decode a packet as if it followed its key frame. The two then differ where something moves."""
        if not (self.can_glimpse and (key is self._key or self.key_frame(key, "", 0))):
            return None
        picture, self._key = self._picture(packet), None
        return picture and to_frame(picture, "", 0)

    def _picture(self, packet: Packet) -> av.VideoFrame | None:
        assert self._context
        with suppress(av.FFmpegError):
            return next((each for each in self._context.decode(packet) if each.pts == packet.pts), None)
        return None


def _set_up(context: VideoCodecContext, torso_pixels: float) -> None:
    # Cameras already decode side by side, and a decoder's own threads add cost, memory and delay.
    context.thread_count = 1
    context.options = {"max_pixels": str(MAX_PIXELS)}
    if context.name == "h264" and torso_pixels >= LARGE_TORSO_PIXELS:
        # Smoothing block edges is a fifth of the decoding, and scaling down does it anyway.
        context.options["skip_loop_filter"] = "all"


def _is_whole(picture: av.VideoFrame) -> bool:
    return picture.key_frame and picture.pict_type == PictureType.I


def software_decoder(stream: av.VideoStream, feed: Feed) -> Decoder:
    return FfmpegDecoder(stream, feed, stream.codec_context)


class Nvdec:
    """Make this before any model uses the GPU: FFmpeg shares only a CUDA context that is set up its way."""

    def __init__(self) -> None:
        self._keeps_context_alive = _nvdec_context("h264")

    def __call__(self, stream: av.VideoStream, feed: Feed) -> Decoder:
        context = _nvdec_context(stream.codec_context.name)
        context.extradata = stream.codec_context.extradata
        return FfmpegDecoder(stream, feed, context)


def _nvdec_context(codec: str) -> VideoCodecContext:
    # Pictures then stay on the GPU, and `to_frame` fetches only those that are analysed.
    accelerator = HWAccel("cuda", allow_software_fallback=False, is_hw_owned=True)
    try:
        context = av.CodecContext.create(codec, "r", accelerator)
    except av.FFmpegError:
        raise DecoderError("FFmpeg finds no NVIDIA driver or GPU") from None
    assert isinstance(context, VideoCodecContext)
    if not context.is_hwaccel:
        raise DecoderError("this PyAV is built without NVDEC")
    return context


def to_frame(picture: av.VideoFrame, camera: str, time: float) -> Frame:
    """Wrap the decoder's planes, without copying them if they are planar and in main memory."""
    full_range = is_full_range(picture)
    if picture.format.name not in _PLANAR:
        source = ColorRange.JPEG if full_range else ColorRange.MPEG
        picture = picture.reformat(
            format="yuv420p", src_color_range=source, dst_color_range=ColorRange.MPEG, threads=1
        )
        full_range = False
    luma, blue, red = (_pixels(plane) for plane in picture.planes)
    return Frame(camera, time, luma, (blue, red), full_range)


def _pixels(plane: av.video.plane.VideoPlane) -> Image:
    rows = np.frombuffer(memoryview(plane), np.uint8, plane.height * plane.line_size)
    return rows.reshape(plane.height, plane.line_size)[:, : plane.width]
