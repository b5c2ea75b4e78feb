"""Video files: read as fast as they decode, and merged across cameras in time order."""

import hashlib
import itertools
import logging
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import av

from coatprint.errors import CoatprintError
from coatprint.frame import Frame
from coatprint.times import format_time, is_plausible, parse_time
from coatprint.video.decoders import Decoders
from coatprint.video.decoding import ALL_FRAMES, Demand, Feed, stamp_of
from coatprint.video.health import Traffic

log = logging.getLogger(__name__)

_NOT_VIDEO = ("tty", "image2", "bin", "xbin", "adf", "idf")  # FFmpeg will also play text and photos.
_FINGERPRINT_PACKETS = 10
_SAME_MOMENT = 0.6  # Of the time between two analysed frames.


class Recording:
    """A video file that has been checked to hold video."""

    def __init__(
        self,
        camera: str,
        path: Path,
        start: float | None,
        hz: float,
        torso_length: float,
        aspect: float | None = None,
    ) -> None:
        self.camera, self.path, self.hz, self.torso_length = camera, path, hz, torso_length
        self.aspect = aspect
        with self._open() as container:
            stream = container.streams.video[0]
            self.duration, self.fps = _duration(container, stream), float(stream.guessed_rate or 25)
            digest = hashlib.sha256()
            with suppress(av.FFmpegError):  # Decoding reports the damage.
                for packet in itertools.islice(container.demux(stream), _FINGERPRINT_PACKETS):
                    digest.update(bytes(packet))
            known_start = start if start is not None else _creation_time(container)
        self.size = path.stat().st_size
        self.clock_ok = known_start is not None
        self.start = known_start if known_start is not None else path.stat().st_mtime - self.duration
        # The same for a copy of the file, and for the same file once it has grown.
        self.digest = digest.hexdigest()

    @property
    def source(self) -> str:
        """Tells its sightings from those of another file of the same camera and time."""
        return f"{self.digest[:8]}/"

    def warn_if_undated(self, remedy: str) -> None:
        if not self.clock_ok:
            log.warning(
                "%s does not say when it was recorded, so it is taken to start at %s, "
                "by its file date. %s", self.path, format_time(self.start), remedy,
            )  # fmt: skip

    def traffic(self, seconds: float) -> Traffic:
        """Go over the packets of its first seconds."""
        with self._open() as container, suppress(av.FFmpegError):
            stream = container.streams.video[0]
            traffic = Traffic(stream.codec_context.name)
            for packet in itertools.takewhile(lambda _: traffic.seconds < seconds, container.demux(stream)):
                if (stamp := stamp_of(stream, packet)) is not None:
                    traffic.count(stamp, packet.is_keyframe)
        return traffic

    def _open(self) -> av.container.InputContainer:
        path = self.path
        if not path.is_file():
            cause = "is not a file" if path.exists() else "does not exist"
            raise CoatprintError(f"{path} {cause}. Give camera {self.camera} a video file or an rtsp:// URL.")
        if path.stat().st_size == 0:
            raise CoatprintError(f"{path} is empty. Copy or record it again.")
        with path.open("rb") as file:
            is_mp4 = file.read(8)[4:] == b"ftyp"
        not_video = CoatprintError(f"{path} is not a video. Give an MP4, MKV or MPEG recording.")
        cut_off = CoatprintError(
            f"{path} is cut off or damaged, and its index is lost, so it cannot be read. Copy it again."
        )
        try:
            container = av.open(str(path.absolute()))
        except av.FFmpegError:
            raise cut_off if is_mp4 else not_video from None
        videos, name = container.streams.video, container.format.name
        if not videos or videos[0].codec_context is None or name in _NOT_VIDEO or name.endswith("_pipe"):
            container.close()
            raise not_video
        return container

    def frames(self, decoders: Decoders, demand: Demand = ALL_FRAMES) -> Generator[Frame, None, None]:
        """Yield the frames to analyse. Damage costs only the pictures that it touches."""
        damaged = False
        with self._open() as container:
            stream = container.streams.video[0]
            timeline, packets = _Timeline(stream), _Timeline(stream)
            feed = Feed(
                self.camera,
                self.hz,
                self.torso_length,
                timeline.advance,
                lambda seconds: self.start + seconds,
                demand,
                self.aspect,
            )
            with closing(decoders.open(stream, feed)) as decoder:
                try:
                    for packet in container.demux(stream):
                        damaged |= packet.is_corrupt
                        stamp = stamp_of(stream, packet)
                        yield from decoder.decode(packet, None if stamp is None else packets.advance(stamp))
                except av.FFmpegError:
                    damaged = True
                yield from decoder.finish()
            damaged |= decoder.damaged
        if not decoder.pictures:
            raise CoatprintError(
                f"{self.path} holds no picture that can be decoded. Copy or record it again."
            )
        reached = packets.seconds or timeline.seconds or 0
        if damaged or reached < self.duration - max(1.0, 2 * timeline.interval):
            log.warning(
                "%s is cut off or damaged. What could be read was analysed, up to %.1f s; "
                "copy it again for the rest.",
                self.path, reached,
            )  # fmt: skip


def _duration(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def _creation_time(container: av.container.InputContainer) -> float | None:
    tags = {key.lower(): value for key, value in container.metadata.items()}
    try:
        seconds = parse_time(tags.get("creation_time", ""))
    except ValueError:
        return None
    return seconds if is_plausible(seconds) else None


class _Timeline:
    """Seconds since the first picture. They never fall, also where timestamps are missing or start again."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.interval = 1 / float(stream.guessed_rate or 25)
        self.seconds: float | None = None
        self._offset = 0.0

    def advance(self, stamp: float | None) -> float:
        if self.seconds is not None and stamp is not None and stamp + self._offset > self.seconds - 1:
            self.seconds = max(self.seconds, stamp + self._offset)  # AVI has B-frames' stamps out of order.
        else:
            self.seconds = 0.0 if self.seconds is None else self.seconds + self.interval
            if stamp is not None:
                self._offset = self.seconds - stamp
        return self.seconds


def in_time_order(
    recordings: Sequence[Recording], decoders: Decoders, demand: Demand = ALL_FRAMES
) -> Generator[list[Frame] | Recording, None, None]:
    """Yield batches with at most one frame from each camera, and each recording itself as it ends.

    Decoding and analysis take turns, so what analysis needs, and the result, never depend on timing.
    """
    with ExitStack() as stack:
        readers = {each: stack.enter_context(closing(each.frames(decoders, demand))) for each in recordings}
        threads = stack.enter_context(ThreadPoolExecutor())
        upcoming: dict[Recording, Frame] = {}
        due = list(recordings)
        while due:
            spread = threads.map if len(due) > 1 else map
            for recording, frame in zip(
                due, list(spread(lambda each: next(readers[each], None), due)), strict=True
            ):
                if frame:
                    upcoming[recording] = frame
                else:
                    yield recording
            in_order = sorted(upcoming, key=lambda each: (upcoming[each].time, each.camera))
            due = [
                each
                for each in in_order
                if upcoming[each].time - upcoming[in_order[0]].time <= _SAME_MOMENT / each.hz
            ]
            if due:
                yield [upcoming.pop(each) for each in due]
