"""Chooses a decoder, and under `auto` replaces hardware that fails with software."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import av

from coatprint.choices import Decoding
from coatprint.errors import CoatprintError
from coatprint.frame import Frame
from coatprint.video.decoding import Decoder, DecoderError, Feed, Packet
from coatprint.video.ffmpeg import FfmpegDecoder, Nvdec, Scout, software_decoder
from coatprint.video.sleep import Sleeper

log = logging.getLogger(__name__)

MAX_UNANSWERED_PACKETS = 150  # Hardware that gives no picture for this many after a key frame has failed.
JETSON_MARK = Path("/etc/nv_tegra_release")
_CODECS = ("h264", "hevc")

_Open = Callable[[av.VideoStream, Feed], Decoder]


class Decoders:
    """One that is asked for by name works or stops the start."""

    def __init__(self, wanted: Decoding = "software") -> None:
        self.name: str = wanted
        self._may_fall_back = wanted == "auto"
        self._open: _Open = software_decoder
        self._fallen_back: set[str] = set()
        if wanted == "auto":
            self.name = "jetson" if JETSON_MARK.exists() else "nvdec"
        try:
            if self.name != "software":
                self._open = Nvdec() if self.name == "nvdec" else _gstreamer(on_jetson=self.name == "jetson")
        except DecoderError as error:
            if wanted != "auto":
                raise CoatprintError(
                    f"Cannot decode with {wanted}: {error}. See docs/devices.md, or choose another --decoder."
                ) from None
            self.name = f"software ({error})" if self.name == "jetson" else "software"

    def open(self, stream: av.VideoStream, feed: Feed) -> Decoder:
        decoder = self._awake(stream, feed)
        # Hardware decodes at no cost to the CPU, and may not survive a glimpse.
        sleeps_deeply = isinstance(decoder, FfmpegDecoder) and stream.codec_context.name in _CODECS
        return Sleeper(decoder, Scout(stream, feed) if sleeps_deeply else None, feed)

    def _awake(self, stream: av.VideoStream, feed: Feed) -> Decoder:
        if self._open is software_decoder or feed.camera in self._fallen_back:
            return software_decoder(stream, feed)

        def replace(error: DecoderError) -> Decoder:
            if not self._may_fall_back:
                raise DecoderError(
                    f"Cannot decode camera {feed.camera} with {self.name}: {error}. Try --decoder software."
                ) from None
            log.warning(
                "Camera %s is decoded in software, because %s failed: %s.", feed.camera, self.name, error
            )
            self._fallen_back.add(feed.camera)
            return software_decoder(stream, feed)

        try:
            if stream.codec_context.name not in _CODECS:
                raise DecoderError(f"it sends {stream.codec_context.name}, and not H.264 or H.265")
            return _Watched(self._open(stream, feed), replace)
        except DecoderError as error:
            return replace(error)


def _gstreamer(on_jetson: bool) -> _Open:
    try:
        from coatprint.video import gstreamer
    except (ImportError, ValueError) as error:  # PyGObject raises the second for a missing library.
        raise DecoderError(f"GStreamer's Python bindings are not installed: {error}") from None
    return gstreamer.Gstreamer(gstreamer.JETSON if on_jetson else gstreamer.SOFTWARE)


class _Watched(Decoder):
    """Notices a decoder that fails, also in silence, and gives its successor the swallowed packets."""

    def __init__(self, decoder: Decoder, replace: Callable[[DecoderError], Decoder]) -> None:
        self._decoder = decoder
        self._replace: Callable[[DecoderError], Decoder] | None = replace
        self._unanswered: list[tuple[Packet, float | None]] = []
        self._counted = 0

    def decode(self, packet: Packet, seconds: float | None) -> Iterator[Frame]:
        if self._replace and (self._unanswered or packet.is_keyframe):
            self._unanswered.append((packet, seconds))
        yield from self._watch(self._decoder.decode(packet, seconds), MAX_UNANSWERED_PACKETS)

    def finish(self) -> Iterator[Frame]:
        yield from self._watch(self._decoder.finish(), MAX_UNANSWERED_PACKETS if self.pictures else 0)

    def close(self) -> None:
        self._decoder.close()

    def _watch(self, frames: Iterator[Frame], patience: int) -> Iterator[Frame]:
        try:
            yield from frames
            if self._decoder.pictures > self._counted:
                self._unanswered.clear()
            if len(self._unanswered) > patience:
                raise DecoderError("it gives no pictures")
        except DecoderError as error:
            assert self._replace
            self._decoder.close()
            self._decoder, self._replace, self._counted = self._replace(error), None, 0
            swallowed, self._unanswered = self._unanswered, []
            for packet, seconds in swallowed:
                yield from self._decoder.decode(packet, seconds)
        self.pictures += self._decoder.pictures - self._counted
        self._counted, self.damaged = self._decoder.pictures, self._decoder.damaged
