"""What the page needs beyond the stored state, from a box that runs beside it or from none."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from coatprint import placements
from coatprint.config import Settings
from coatprint.drawing import Mark
from coatprint.errands import Errands
from coatprint.errors import CoatprintError
from coatprint.frame import Frame
from coatprint.herd.browsing import Json
from coatprint.herd.edits import Edit
from coatprint.messaging.events import Status
from coatprint.messaging.publisher import Publisher
from coatprint.messaging.reporter import Reporter
from coatprint.pipeline import Pipeline
from coatprint.placements import Placement
from coatprint.times import format_time
from coatprint.video.health import Monitor


@dataclass
class Running:
    """The page's threads only read these parts. What changes the box is an errand for its own thread."""

    given: Settings
    placed: Settings  # With what was drawn on the page. Its cameras are the ones that the readers go by.
    database: sqlite3.Connection
    pipeline: Pipeline
    reporter: Reporter
    publisher: Publisher | None
    errands: Errands
    status: Callable[[], Status]
    monitors: dict[str, Monitor] = field(default_factory=dict)
    progressed: float = field(default_factory=time.monotonic)

    def cameras(self) -> list[Json]:
        return [self.camera(name) for name in self.placed.cameras]

    def last_frame(self, name: str) -> float | None:
        monitor = self.monitors.get(name)
        return monitor.last_frame + self.reporter.skew if monitor and monitor.last_frame else None

    def camera(self, name: str) -> Json:
        settings, status, monitor = (
            self.placed.cameras[name],
            self.reporter.cameras.get(name),
            self.monitors.get(name),
        )
        traffic, last_frame = monitor and monitor.link.traffic, self.last_frame(name)
        return {
            "camera": name,
            "online": bool(status and status.online),
            "state": status.state if status else "connecting",
            "detail": status.detail if status else "",
            "last_frame": last_frame and format_time(last_frame),
            "skipped_frames": monitor.link.skipped if monitor else 0,
            "codec": (traffic and traffic.codec) or None,
            "fps": traffic and traffic.fps and round(traffic.fps, 1),
            "torso_length": settings.torso_length,
            "region": settings.region,
            "torso_length_is_flag": self.given.has_torso_flag,
            "picture": f"/api/cameras/{name}/picture.jpg",
        }

    def look(self, camera: str) -> tuple[Frame, Sequence[Mark]] | None:
        status = self.reporter.cameras.get(camera)
        return self.pipeline.viewfinder.look(camera) if status and status.online else None

    def place(self, camera: str, changes: Placement) -> None:
        """Fields that are left out stay as they are."""
        if changes.torso_length and self.given.has_torso_flag:
            raise CoatprintError("--torso-length was given, and a flag beats the page. Start without it.")

        def errand() -> str:
            update = changes.model_dump(exclude_unset=True)
            placement = placements.stored(self.database, camera).model_copy(update=update)
            self.pipeline.try_out(camera, settings := placements.placed(self.given, camera, placement))
            with self.database:
                placements.store(self.database, camera, placement)
            self.placed.cameras[camera] = settings
            self.pipeline.place(camera, settings)
            return ""

        self.errands.ask(errand)


@dataclass(frozen=True)
class Host:
    edit: Callable[[Edit], str]
    running: Running | None = None
