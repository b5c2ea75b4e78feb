"""What the time says: a missing cow who was named at the next camera just after a pass may be that pass."""

from collections.abc import Sequence

import numpy as np

from coatprint.arrays import Floats
from coatprint.herd.pairing import DOUBT
from coatprint.herd.rounds import Round
from coatprint.herd.routes import Routes, delays
from coatprint.herd.store import Record

OFF_TIME = 0.1  # How likely a cow is to have dawdled or turned back, so that her time says nothing.


class _Traffic:
    """One camera's passes in a round."""

    def __init__(self, this: Round, camera: str, missing: Sequence[str]) -> None:
        named = this.passed[camera]
        self.came, self.left = np.array([*named.values(), *this.unnamed.get(camera, ())]).T
        places = {cow: place for place, cow in enumerate(named)}
        self._places, self._named = np.array([places.get(cow, -1) for cow in missing], int), len(named)
        self.saw = self._places >= 0
        self._bypassed = (len(this.present - named.keys()) + DOUBT) / (len(this.present) + DOUBT)

    def odds(self, on_time: Floats) -> Floats:
        """Were she a stranger, she would have had to bypass this camera, or be one of its unnamed."""
        shares = OFF_TIME / len(on_time) + (1 - OFF_TIME) * on_time
        as_stranger = min(1, self._bypassed + shares[self._named :].sum())
        return np.asarray(len(shares) * shares[self._places] * self.saw / as_stranger)


class Timing:
    def __init__(self, routes: Routes, this: Round, missing: Sequence[str]) -> None:
        self._routes, self._count = routes, len(missing)
        self._traffic = {camera: _Traffic(this, camera, missing) for camera in this.passed}

    def odds(self, visit: Sequence[Record]) -> Floats:
        """Return how much better her time fits each missing cow than a stranger."""
        stays = sorted((each.stay for each in visit), key=lambda stay: stay.end)
        first, last = stays[0], stays[-1]
        total, views = np.zeros(self._count), np.zeros(self._count)
        for camera in sorted(self._traffic.keys() - {stay.camera for stay in stays}):
            other = self._traffic[camera]
            for route, waits in (
                (self._routes.busy(camera, first.camera), delays(other.came, other.left, first.arrived)),
                (self._routes.busy(last.camera, camera), delays(last.arrived, last.end, other.came)),
            ):
                if route:
                    total, views = total + other.odds(route.on_time(waits)), views + other.saw
        # Her place in the queue is the same evidence at each camera, so it is averaged.
        return np.where(views > 0, total / np.maximum(views, 1), 1.0)
