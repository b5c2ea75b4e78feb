"""Watches the cameras for a while, with the box's own readers, and judges what they send."""

import itertools
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from coatprint.clock import Clock
from coatprint.config import Camera, Settings
from coatprint.doctor.findings import Finding
from coatprint.drawing import Mark, drawn
from coatprint.errors import CoatprintError
from coatprint.files import write_atomically
from coatprint.frame import Frame, Still
from coatprint.inference.detector import Detector
from coatprint.pictures import as_jpeg
from coatprint.sizing import find_at_any_size
from coatprint.tracking.crops import MIN_TORSO_PIXELS
from coatprint.tracking.geometry import inside
from coatprint.tracking.tracker import WHOLE_PICTURE
from coatprint.video.decoders import Decoders
from coatprint.video.health import DARK_LEVEL, Health, Traffic
from coatprint.video.live import PROBE_SECONDS, TIMEOUTS, LiveCameras
from coatprint.video.recording import Recording

SAMPLES, SAMPLE_WIDTH = 8, 1280
AT_ONCE = 16  # Cameras, so that memory stays small.
MAX_KEY_SECONDS = 5.0
GOOD_TORSO_PIXELS = 100
# The sizes of analogue television.
SQUEEZED = {(704, 576), (720, 576), (704, 480), (720, 480), (352, 288), (352, 240)}
_PATIENCE = TIMEOUTS[0] + PROBE_SECONDS + 3  # For a camera to fail or to begin.
_MORE_KEYS = "Set its I-frame interval to 1 or 2 seconds, and turn off any smart codec."
_REGION = (255, 195, 79)


@dataclass
class Watched:
    health: Health = field(default_factory=lambda: Health("healthy"))
    traffic: Traffic = field(default_factory=Traffic)
    size: tuple[int, int] = (0, 0)
    samples: list[Still] = field(default_factory=list)
    _next: float = -np.inf

    def take(self, frame: Frame, interval: float) -> None:
        if frame.time >= self._next and len(self.samples) < SAMPLES:
            self.size, self._next = frame.size, frame.time + interval
            self.samples.append(Still(drawn(frame, (), SAMPLE_WIDTH)))


def watch(settings: Settings, decoders: Decoders, seconds: float) -> Iterator[tuple[str, Watched]]:
    live = [name for name, camera in settings.cameras.items() if not isinstance(camera.source, Path)]
    while live:
        cameras, live = {name: settings.cameras[name] for name in live[:AT_ONCE]}, live[AT_ONCE:]
        yield from _watch_live(cameras, settings.analysis_hz, decoders, seconds).items()
    for name, camera in settings.cameras.items():
        if isinstance(camera.source, Path):
            yield name, _watch_file(name, camera.source, camera.aspect, decoders, seconds)


def _watch_live(
    cameras: Mapping[str, Camera], hz: float, decoders: Decoders, seconds: float
) -> dict[str, Watched]:
    watched, started, begun = {name: Watched() for name in cameras}, time.monotonic(), dict[str, float]()
    with closing(LiveCameras(cameras, hz, decoders, Clock())) as live:

        def is_judged(name: str) -> bool:
            if name in begun:
                return time.monotonic() - begun[name] > seconds
            return bool(live.links[name].health.detail) or time.monotonic() - started > _PATIENCE + seconds

        while not all(map(is_judged, cameras)):
            for frame in live.take(timeout=0.1):
                begun.setdefault(frame.camera, time.monotonic())
                watched[frame.camera].take(frame, seconds / SAMPLES)
        for name, link in live.links.items():
            watched[name].health, watched[name].traffic = link.health, link.traffic
    return watched


def _watch_file(name: str, path: Path, aspect: float | None, decoders: Decoders, seconds: float) -> Watched:
    try:
        recording = Recording(name, path, 0, SAMPLES / seconds, 0.1, aspect)
        watched = Watched(traffic=recording.traffic(seconds))
        with closing(recording.frames(decoders)) as frames:
            for frame in itertools.islice(frames, SAMPLES):
                watched.take(frame, 0)
    except CoatprintError as error:
        return Watched(Health("unreachable", str(error)))
    return watched


def check_stream(name: str, watched: Watched, hz: float) -> Iterator[Finding]:
    subject, traffic, health = f"camera {name}", watched.traffic, watched.health
    if health.detail or not watched.samples:
        cause = health.detail.replace("; trying again", "").replace(" Trying again.", "")
        yield Finding("FAIL", subject, cause or f"It sent no key frame. {_MORE_KEYS}")
        return
    keys = f"a key frame every {traffic.key_interval:.1f} s" if traffic.key_interval else "few key frames"
    stream = "{}, {}x{}".format(traffic.codec, *watched.size)
    yield Finding("ok", subject, f"{stream}, {traffic.fps or 0:.1f} frames a second, {keys}.")
    if traffic.codec not in ("h264", "hevc"):
        yield Finding(
            "warn", subject, f"{traffic.codec} is costly to send and decode. Set it to H.264 or H.265."
        )
    if watched.size in SQUEEZED:
        text = "Substreams of this size are often squeezed. Set its aspect to the main stream's."
        yield Finding("warn", subject, text)
    if traffic.fps and traffic.fps < 0.9 * hz:
        yield Finding("warn", subject, f"Walking cows need {hz:g} frames a second. Raise its frame rate.")
    if (traffic.key_interval or traffic.seconds) > MAX_KEY_SECONDS:
        yield Finding("warn", subject, f"After any fault it is blind until the next key frame. {_MORE_KEYS}")
    if all(np.percentile(each.grey((64, 36)), 99) <= DARK_LEVEL for each in watched.samples):
        yield Finding("FAIL", subject, "Its picture is black. Check the light, its infrared and its lens.")


def check_view(
    name: str, camera: Camera, watched: Watched, detector: Detector, out: Path
) -> Iterator[Finding]:
    subject, (length, found) = f"camera {name}", find_at_any_size(detector, watched.samples)
    best = max(range(len(found)), key=lambda index: sum(each.score for each in found[index]))
    marks = [Mark(each.torso, name=f"{each.torso.length:.2f}", cow="found") for each in found[best]]
    snapshot = drawn(watched.samples[best], marks, SAMPLE_WIDTH)
    if camera.region:
        corners = (np.array(camera.region) * snapshot.shape[1::-1]).round().astype(np.int32)
        cv2.polylines(snapshot, [corners], True, _REGION, 2, cv2.LINE_AA)
    write_atomically(path := out / f"{name}.jpg", as_jpeg(snapshot))
    if length is None:
        yield Finding(
            "warn", subject, f"No cow was found; see {path}. Run this while cows pass, seen from above."
        )
        return
    (far, near), pixels = camera.torso_length, round(length * watched.size[0])
    text = f"Torsos are {length:.2f} of its width, or {pixels} pixels; see {path}."
    if far * 3 / 4 <= length <= near * 4 / 3:
        yield Finding("ok", subject, f"{text} Its torso_length fits.")
    else:
        yield Finding("warn", subject, f"{text} Set its torso_length, or --torso-length, to {length:.2f}.")
    if pixels < GOOD_TORSO_PIXELS:
        is_useless = pixels < MIN_TORSO_PIXELS
        text = f"A name needs torsos of {MIN_TORSO_PIXELS} pixels, and better {GOOD_TORSO_PIXELS}."
        yield Finding("FAIL" if is_useless else "warn", subject, f"{text} Use its main stream, or zoom in.")
    elif pixels >= 3 * GOOD_TORSO_PIXELS:
        width = 8 * math.ceil(1.2 * GOOD_TORSO_PIXELS / length / 8)
        yield Finding("ok", subject, f"A substream {width} pixels wide or more would do, and cost far less.")
    aspect, region = watched.size[1] / watched.size[0], camera.region or WHOLE_PICTURE
    if not any(inside(region, each.torso.x, each.torso.y / aspect) for torsos in found for each in torsos):
        yield Finding("warn", subject, "Every cow was outside its region. Draw the region again on the page.")
