"""Simulated recordings with their truth, and running the real commands on them."""

import contextvars
import faulthandler
import gc
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
import pytest

from coatprint.cli.main import main
from coatprint.simulation.lane import film
from coatprint.times import parse_time
from coatprint.video.writing import write_recording

BIN = Path(sys.executable).parent
DAY_1 = parse_time("2026-08-14T12:00:00Z")
DAY = 86_400


@dataclass
class Clip:
    path: Path
    start: float
    fps: int
    aspect: float
    truth: list  # For each frame, torsos by cow.

    def cow_at(self, seconds, torso):
        frame = self.truth[min(round(seconds * self.fps), len(self.truth) - 1)]
        near = (
            cow
            for cow, true in frame.items()
            if np.hypot(true.x - torso[0], true.y - torso[1] * self.aspect) < 0.06
        )
        return next(near, None)

    def cow_of(self, sighting):
        seconds, *torso = sighting["path"][len(sighting["path"]) // 2]
        return self.cow_at(parse_time(sighting["start"]) - self.start + seconds, torso)


def make_clip(path, lane, herd, order, start=DAY_1, codec="libx264"):
    truth = []

    def pictures():
        for picture, torsos in film(
            np.random.default_rng([lane.seed, *order]), lane, [herd[cow] for cow in order]
        ):
            truth.append({order[place]: torso for place, torso in torsos.items()})
            yield picture

    write_recording(path, pictures(), lane.fps, start, codec)
    return Clip(path, start, lane.fps, lane.size[1] / lane.size[0], truth)


def after_running(code):
    """Return a `coatprint` command whose process runs this code first."""
    return [sys.executable, "-c", f"{code}\nfrom coatprint.cli.main import main; raise SystemExit(main())"]


def command(name, *arguments, status=0, folder=BIN, first=None, **options):
    """Run an installed command in a process of its own."""
    program = after_running(first) if first else [folder / name]
    result = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, **options)
    return _checked(result, status)


def coatprint(*arguments, status=0, **options):
    """Run `coatprint` in this process, which saves its imports. The options of `command` start another."""
    if options:
        return command("coatprint", *arguments, status=status, **options)
    with _captured(1, redirect_stdout) as out, _captured(2, redirect_stderr) as err, _process_restored():
        try:
            code = contextvars.Context().run(main, list(map(str, arguments)))
        except SystemExit as end:
            code = end.code
        return _checked(subprocess.CompletedProcess(arguments, code, out(), err()), status)


def error_line(*arguments, status=1, name=None):
    """`name` is a command to run in a process of its own."""
    result = command(name, *arguments, status=status) if name else coatprint(*arguments, status=status)
    (line,) = result.stderr.splitlines()
    return line


def _checked(result, status):
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def _captured(descriptor, redirect):
    """Yield a way to read all that was written there, by native libraries too."""
    with tempfile.NamedTemporaryFile("a", buffering=1) as file, redirect(file):
        before = os.dup(descriptor)
        os.dup2(file.fileno(), descriptor)
        try:
            yield Path(file.name).read_text
        finally:
            os.dup2(before, descriptor)
            os.close(before)


@contextmanager
def _process_restored():
    """Take back what a command does to its process."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(mock.patch.object(logging.root, "handlers", []))
        for logger in (logging.root, logging.getLogger("coatprint")):
            stack.callback(logger.setLevel, logger.level)
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.callback(signal.setitimer, signal.ITIMER_REAL, *signal.getitimer(signal.ITIMER_REAL))
        stack.callback(faulthandler.unregister, signal.SIGALRM)
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        stack.callback(gc.unfreeze)
        yield


def read_events(path, kind=None):
    events = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return [event for event in events if kind in (None, event["type"])]


def remux(source, target, **options):
    """Copy a recording's packets into another container."""
    with av.open(source) as given, av.open(target, "w", **options) as out:
        out.metadata.update(given.metadata)
        stream = out.add_stream_from_template(given.streams.video[0])
        for packet in given.demux(video=0):
            if packet.pts is not None:
                packet.stream = stream
                out.mux(packet)
    return target


def ramp(path, fps=25, seconds=4, size=(160, 90), start=DAY_1, codec="libx264"):
    """Each picture is as bright as 50 times its time."""
    pictures = (
        np.full((*size[::-1], 3), 50 * index / fps, np.uint8) for index in range(round(fps * seconds))
    )
    write_recording(path, pictures, fps, start, codec)
    return path


def assert_is_the_ramp(found):
    times = np.array([frame.time - DAY_1 for frame in found])
    assert times == pytest.approx(np.arange(20) / 5, abs=0.1)
    assert [frame.grey((8, 4))[2, 4] for frame in found] == pytest.approx(50 * times, abs=4)
