"""What the two models' adaptations share: the time, their settings, and the reasons to leave one alone."""

import time
from typing import Any

from coatprint.inference.bundle import Bundle
from coatprint.inference.manifest import Role
from coatprint_training import rebuilding
from coatprint_training.runs import Run, Settings

LEAST_SHARE = 0.25  # Of the time, for training, however long all else takes.


class LeftAlone(Exception):
    """Says why a model stays as it is."""


class Poisoned(LeftAlone):
    """The stored data cannot be trusted for anything."""


class Budget:
    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes
        self._lap = time.monotonic()
        self._end = self._lap + self.seconds

    def lap(self) -> float:
        """Return the seconds since the last call."""
        before, self._lap = self._lap, time.monotonic()
        return self._lap - before

    def rest(self, reserve: float) -> float:
        """Return the minutes that are left, but for so many seconds."""
        return round(max(self._end - time.monotonic() - reserve, LEAST_SHARE * self.seconds) / 60, 3)


def begin(run: Run, active: Bundle, role: Role, minutes: float, most_steps: int, **chosen: Any) -> Settings:
    """Return the settings of a run that goes on from the active model, or of the one that was stopped."""
    if (run.folder / "settings.json").exists():
        return run.settings()
    inherited = rebuilding.settings_of(active, role).model_dump(
        include={"role", "backbone", "dimensions", "weight_decay"}
    )
    settings = Settings(
        **inherited,
        **chosen,
        method="adapted",
        data="this farm",
        start=active.folder.name,
        minutes=minutes,
        steps=most_steps,
    )
    run.begin(settings)
    return settings
