"""Decoding and scaling with GStreamer, which is the only way to a Jetson's video hardware.

PyAV still reads the camera or file, so logins, time-outs and clocks are the same for every decoder.
"""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import av
import gi
import numpy as np
from av.bitstream import BitStreamFilterContext

from coatprint.frame import Frame
from coatprint.tracking.coat import MARGIN, MAX_CROP_PIXELS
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

gi.require_versions({"Gst": "1.0", "GstVideo": "1.0"})
from gi.repository import GLib, Gst, GstVideo  # noqa: E402  Versions must be chosen first.

MAX_QUEUED_PACKETS = 4
PATIENCE = 10.0  # Seconds that the pipeline may take over one packet.
_REMEMBERED_STAMPS = 200
_POLL = 2 * Gst.MSECOND


@dataclass(frozen=True)
class Elements:
    decoder: str  # `{codec}` stands for h264 or h265.
    scaler: tuple[str, ...]
    keeps_range: bool = True  # Otherwise its pictures run from 16 to 235 whatever the camera sent.


JETSON = Elements("nvv4l2decoder", ("nvvidconv interpolation-method=Smart",), keeps_range=False)
SOFTWARE = Elements("avdec_{codec}", ("videoscale", "videoconvert"))


class Gstreamer:
    def __init__(self, elements: Elements) -> None:
        Gst.init(None)
        self._elements = elements
        needed = ("appsrc", "h264parse", "h265parse", elements.decoder.format(codec="h264"), *elements.scaler)
        names = [step.split()[0] for step in needed]
        if missing := [name for name in names if Gst.ElementFactory.find(name) is None]:
            raise DecoderError(f"GStreamer has no {' and no '.join(missing)}")

    def __call__(self, stream: av.VideoStream, feed: Feed) -> Decoder:
        return _AnySize(functools.partial(_Pipeline, stream, feed, self._elements, Sampler(feed)))


class _AnySize(Decoder):
    """`nvvidconv` keeps the buffers of its first picture, so a new size gets a new pipeline."""

    def __init__(self, new_pipeline: Callable[[], "_Pipeline"]) -> None:
        self._new_pipeline, self._pipeline = new_pipeline, new_pipeline()
        self._since_key_frame: list[Packet] = []
        self._earlier_pictures = 0

    def decode(self, packet: Packet, seconds: float | None) -> Iterator[Frame]:
        if packet.is_keyframe:
            self._since_key_frame.clear()
        if len(self._since_key_frame) < _REMEMBERED_STAMPS:
            self._since_key_frame.append(packet)
        yield from self._pipeline.decode(packet, seconds)
        yield from self._follow()

    def finish(self) -> Iterator[Frame]:
        yield from self._pipeline.finish()
        if self._pipeline.is_outgrown:
            yield from self._follow()
            yield from self._pipeline.finish()
        yield from self._follow()

    def close(self) -> None:
        self._pipeline.close()

    def _follow(self) -> Iterator[Frame]:
        if self._pipeline.is_outgrown:
            yield from self._pipeline.finish()
            self._pipeline.close()
            self._pipeline, self._earlier_pictures = self._new_pipeline(), self.pictures
            for packet in self._since_key_frame:
                yield from self._pipeline.decode(packet, None)
        self.pictures = self._earlier_pictures + self._pipeline.pictures
        self.damaged |= self._pipeline.damaged


class _Pipeline(Decoder):
    def __init__(self, stream: av.VideoStream, feed: Feed, elements: Elements, sampler: Sampler) -> None:
        self._stream, self._feed, self._sampler = stream, feed, sampler
        self.is_outgrown = False
        self._source_size: tuple[int, int] | None = None
        self._times: deque[float] = deque()  # Of the pictures on their way through the scaler.
        self._stamps: dict[int, float] = {}  # The stream's own, by the one that GStreamer was given.
        self._shift, self._latest, self._started = 0.0, 1.0, False
        # GStreamer's parsers often lose the range.
        self._full_range = elements.keeps_range and is_full_range(stream.codec_context)
        name = stream.codec_context.name
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            raise DecoderError("its pictures are too large")
        # MP4 and RTSP keep the stream's parameters outside its packets, and these put them in.
        self._annex_b = BitStreamFilterContext(f"{name}_mp4toannexb,dump_extra", stream)
        codec = name.replace("hevc", "h265")
        steps = (
            f"appsrc name=packets format=time caps=video/x-{codec},stream-format=byte-stream,alignment=au",
            f"{codec}parse",
            f"{elements.decoder.format(codec=codec)} name=decoder",
            *elements.scaler,
            "capsfilter name=size caps=video/x-raw,format=I420",
            "appsink name=frames sync=false async=false enable-last-sample=false",
        )
        try:
            self._pipeline = Gst.parse_launch(" ! ".join(steps))
        except GLib.Error as error:
            raise DecoderError(f"GStreamer: {error.message}") from None
        self._packets, decoder, self._size, self._frames = map(
            self._pipeline.get_by_name, ("packets", "decoder", "size", "frames")
        )
        # A decoder holds pictures back in case they need reordering, and its threads add delay.
        settings = {"max-threads": 1, "output-corrupt": False}
        if not stream.codec_context.has_b_frames:
            settings |= {"disable-dpb": True, "low-latency-mode": True}
        for key, value in settings.items():
            if decoder.find_property(key):  # Each decoder and JetPack has only some of them.
                decoder.set_property(key, value)
        self._pad = decoder.get_static_pad("src")
        self._probes = [
            self._pad.add_probe(Gst.PadProbeType.EVENT_DOWNSTREAM, self._follow_size),
            self._pad.add_probe(Gst.PadProbeType.BUFFER, self._choose),
        ]
        if self._pipeline.set_state(Gst.State.PLAYING) == Gst.StateChangeReturn.FAILURE:
            cause = self._fault() or "the pipeline does not start"
            self.close()
            raise DecoderError(cause)

    def decode(self, packet: Packet, seconds: float | None) -> Iterator[Frame]:
        self._started |= packet.is_keyframe
        if self._started and packet.size:
            self._push(packet)
        deadline = time.monotonic() + PATIENCE
        while self._packets.get_property("current-level-buffers") > MAX_QUEUED_PACKETS:
            yield from self._pull(deadline, _POLL)
        yield from self._pull(time.monotonic() + PATIENCE, 0)

    def finish(self) -> Iterator[Frame]:
        self._packets.emit("end-of-stream")
        deadline = time.monotonic() + PATIENCE
        while self._started and not self._frames.get_property("eos"):
            yield from self._pull(deadline, _POLL)

    def close(self) -> None:
        self._pipeline.set_state(Gst.State.NULL)
        while self._probes:  # They hold this object from C, where the garbage collector cannot look.
            self._pad.remove_probe(self._probes.pop())

    def _push(self, packet: Packet) -> None:
        stamp = stamp_of(self._stream, packet)
        copy = av.Packet(bytes(packet))  # The filter empties what it is given.
        copy.is_keyframe = packet.is_keyframe
        try:
            content = b"".join(map(bytes, self._annex_b.filter(copy)))
        except av.FFmpegError:
            self.damaged = True
            return
        buffer = Gst.Buffer.new_wrapped(content)
        if stamp is not None:
            # GStreamer's timestamps must never fall far or be negative, and a stream's can.
            if not -1 < stamp + self._shift - self._latest < 1:
                self._shift = self._latest + 1 - stamp
            self._latest = max(self._latest, stamp + self._shift)
            buffer.pts = round((stamp + self._shift) * Gst.SECOND)
            self._stamps[buffer.pts] = stamp
            if len(self._stamps) > _REMEMBERED_STAMPS:
                del self._stamps[next(iter(self._stamps))]
        if packet.is_discard:
            buffer.set_flags(Gst.BufferFlags.DECODE_ONLY)
        self._packets.emit("push-buffer", buffer)

    def _pull(self, deadline: float, wait: int) -> Iterator[Frame]:
        is_late = time.monotonic() > deadline
        if (sample := self._frames.emit("try-pull-sample", wait)) is None and is_late:
            raise DecoderError("GStreamer has stalled")
        while sample is not None:
            yield _to_frame(sample, self._feed.camera, self._times.popleft(), self._full_range)
            sample = self._frames.emit("try-pull-sample", 0)
        if cause := self._fault():
            raise DecoderError(cause)

    def _fault(self) -> str | None:
        """This also empties the bus, which would otherwise grow for ever."""
        message = self._pipeline.get_bus().pop_filtered(Gst.MessageType.ERROR)
        return f"GStreamer: {message.parse_error()[0].message.rstrip('.')}" if message else None

    # GStreamer calls these two from the decoder's thread.

    def _follow_size(self, _pad: Any, info: Any) -> Any:
        """Scale down to where the smallest torso still gives a crop of the largest size."""
        event = info.get_event()
        if event.type == Gst.EventType.CAPS:
            video = GstVideo.VideoInfo.new_from_caps(event.parse_caps())
            self._source_size = self._source_size or (video.width, video.height)
            self.is_outgrown |= self._source_size != (video.width, video.height)
            if self.is_outgrown:
                return Gst.PadProbeReturn.DROP
            scale = min(1, MAX_CROP_PIXELS / (MARGIN * self._feed.torso_length * video.width))
            width = video.width // 2 * 2 if scale == 1 else round(video.width * scale / 8) * 8
            height = max(2, round(video.height * width / video.width / 2) * 2)
            caps = f"video/x-raw,format=I420,width={width},height={height}"
            self._size.set_property("caps", Gst.Caps.from_string(caps))
        return Gst.PadProbeReturn.OK

    def _choose(self, _pad: Any, info: Any) -> Any:
        """Drop a picture that will not be analysed before it is scaled or copied."""
        if self.is_outgrown:
            return Gst.PadProbeReturn.DROP
        self.pictures += 1
        stamp = self._stamps.get(info.get_buffer().pts)
        if not self._sampler.wants(seconds := self._feed.seconds_of(stamp)):
            return Gst.PadProbeReturn.DROP
        self._times.append(self._feed.time_of(seconds))
        return Gst.PadProbeReturn.OK


def _to_frame(sample: Any, camera: str, time: float, full_range: bool) -> Frame:
    video, buffer = GstVideo.VideoInfo.new_from_caps(sample.get_caps()), sample.get_buffer()
    content = np.frombuffer(buffer.extract_dup(0, buffer.get_size()), np.uint8)
    layout = GstVideo.buffer_get_video_meta(buffer) or video  # A buffer with padded rows says so itself.
    luma, blue, red = (
        np.ndarray((video.height // shrink, video.width // shrink), np.uint8, content, offset, (stride, 1))
        for shrink, offset, stride in zip((1, 2, 2), layout.offset, layout.stride, strict=False)
    )
    return Frame(camera, time, luma, (blue, red), full_range)
