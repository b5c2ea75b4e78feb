"""Times the real pipeline on a recording, alone and as several cameras at once."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from coatprint import state
from coatprint.arrays import Image
from coatprint.config import Camera, Settings
from coatprint.herd.store import HerdStore
from coatprint.messaging.events_file import EventsFile
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.models.loading import Models
from coatprint.opening import open_herd
from coatprint.pipeline import Pipeline
from coatprint.simulation.cow import random_cow
from coatprint.simulation.lane import Lane, film
from coatprint.stopwatch import Stopwatch
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording, in_time_order
from coatprint.video.writing import write_recording

FPS = 25
MAX_SECONDS = 60.0  # Of a recording.


@dataclass(frozen=True)
class Timing:
    size: tuple[int, int]  # Of the frames that the decoder gave.
    video_seconds: float  # Of all cameras together.
    wall_seconds: float
    cpu_seconds: float
    stopwatch: Stopwatch

    @property
    def speed(self) -> float:
        """Seconds of video in one second."""
        return self.video_seconds / self.wall_seconds


def film_busy_lane(path: Path, height: int, cows: int = 6) -> list[int]:
    """Record simulated cows nose to tail, and return how many are in each frame."""
    rng, size, counts = np.random.default_rng(0), (round(height * 8 / 9) * 2, height), []
    herd = [random_cow(rng, rng.uniform(0.2, 0.8)) for _ in range(cows)]
    # Drawing at full size would take minutes. Grain gives the decoder the work of real detail.
    grain = rng.integers(0, 12, (height, size[0], 1), np.uint8).repeat(3, axis=2)

    def pictures() -> Iterator[Image]:
        for picture, torsos in film(rng, Lane(fps=FPS, seed=1), herd):
            counts.append(len(torsos))
            yield cv2.add(cv2.resize(picture, size), grain)

    write_recording(path, pictures(), FPS, None)
    return counts


def time_cameras(
    settings: Settings,
    models: Models,
    decoders: Decoders,
    camera: Camera,
    count: int,
    seconds: float = MAX_SECONDS,
) -> Timing:
    """Run the start of a recording as `count` cameras, on a state that is thrown away."""
    assert isinstance(camera.source, Path)
    cameras, start = {f"bench{index}": camera for index in range(count)}, time.time()
    recordings = [
        Recording(name, camera.source, start, settings.analysis_hz, camera.torso_length[0], camera.aspect)
        for name in cameras
    ]
    with tempfile.TemporaryDirectory() as folder, state.writing(Path(folder)) as database:
        herd = open_herd(database, HerdStore(database), models, settings)
        with closing(EventsFile(Path(folder) / "events")) as events:
            pipeline = Pipeline(
                cameras, {}, models, herd, Reporter("bench", Outbox(database), None, events), database
            )
            reached, size, wall, cpu = 0.0, (0, 0), time.perf_counter(), time.process_time()
            with closing(in_time_order(recordings, decoders, pipeline.demand)) as batches:
                for batch in batches:
                    if isinstance(batch, Recording) or reached >= seconds:
                        break
                    pipeline.analyse(batch)
                    reached, size = batch[0].time - start + 1 / settings.analysis_hz, batch[0].size
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return Timing(size, count * reached, wall, cpu, pipeline.stopwatch)
