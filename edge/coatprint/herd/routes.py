"""Learns from the traffic which camera follows which, after how long, and how well cows keep their order."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coatprint.arrays import Floats

HORIZON = 900.0  # Seconds from one camera to the next, at most.
REMEMBERED = 200  # Arrivals at each camera. Older ones are forgotten, so a route follows a changed barn.
MAX_SHIFT = 4  # Places in the queue. Larger shifts are not told apart.
MAX_WEIGHT = 25.0  # However seldom a stranger has stepped in, a coat that differs must still outweigh it.
MIN_SHIFT = 0.01  # However well cows have kept their order, one may overtake.
DOUBT = 1.0  # Each camera begins as if this many cows had come from nowhere, and as many had come back.
MIN_RETURNS = 0.03  # However seldom cows come back to a camera, one may.
FAINT = 0.3  # A link that is less probable teaches nothing.
RECOGNISED = 0.5  # The share of returns that a coat alone gives away.
SELDOM = 0.25  # Where they come back less than this, two passes within the horizon are two cows.
ONWARD = 0.3  # If this share of a camera's cows go on to another, the next is expected to.

# Delays are counted in bins that widen with the delay: 0.2 seconds near zero, and a tenth of it far out.
_KNEE, _BIN = 2.0, 0.1
_MIDDLE = int(np.ceil(np.log1p(HORIZON / _KNEE) / _BIN))
_GAPS = np.subtract.outer(*[np.arange(2 * _MIDDLE + 1)] * 2)
_WIDTHS, _SHARES = np.array([1.2, 4, 12]), np.array([0.6, 0.3, 0.1])  # Of the blur that each delay gets.
_BLUR = np.exp(-((_GAPS[..., None] / _WIDTHS) ** 2) / 2) @ (_SHARES / _WIDTHS)
_BLUR /= np.exp(_BIN * np.abs(_GAPS[:, [_MIDDLE]]))  # From a bin's share to a density in time.


class Arrival(NamedTuple):
    time: float
    returned: bool  # She had been under this camera within the horizon.
    crowd: float  # The chance of that, were she any cow at all.
    source: str | None = None  # The camera that she most probably came from.
    chance: float = 0.0
    delay: float = 0.0  # Since she left it; or, if she has not left it, minus the time since she reached it.
    shift: int | None = None  # How many places she has lost in the queue since.


class Route:
    """From one camera to another."""

    def __init__(self, arrivals: Sequence[Arrival], from_nowhere: float) -> None:
        chances = np.array([each.chance for each in arrivals])
        self.traffic = float(chances.sum())
        onward = max(0.0, self.traffic - 1)  # One cow alone may be chance.
        self._weight = min(onward / (from_nowhere + DOUBT), MAX_WEIGHT)
        bins = _bins(np.array([each.delay for each in arrivals]))
        self._delays = _BLUR[:, bins] @ chances / self.traffic
        self._typical = float(self._delays[bins] @ chances / self.traffic)
        self.longest = float(np.quantile([each.delay for each in arrivals], 0.95))
        shifts = [each for each in arrivals if each.shift is not None]
        places = _places(np.array([each.shift for each in shifts], int))
        counts = np.bincount(places, [each.chance for each in shifts], 2 * MAX_SHIFT + 1) + 0.5
        self._shifts = np.maximum(counts / (len(shifts) + MAX_SHIFT + 0.5), MIN_SHIFT)
        self._kept_order = float(np.square(self._shifts[1:-1]).sum())

    def on_time(self, delays: Floats) -> Floats:
        """Share one track out among those at the route's other end, by their delays alone."""
        densities = self._delays[_bins(delays)] * (np.abs(delays) <= HORIZON)
        return np.asarray(densities / max(densities.sum(), self._typical))

    def odds(self, delays: Floats, shifts: Floats | None) -> Floats:
        """Return, for each of the source's latest tracks, the odds that an arrival continues it."""
        on_time = self.on_time(delays)
        if shifts is None:
            return np.asarray(self._weight * on_time)
        # In a steady lane the two say the same, so they are averaged. The sharper one counts for more.
        by_time, by_order = float(on_time @ on_time) ** 2, self._kept_order**2 * min(1, 20 * on_time.sum())
        in_order = self._shifts[_places(shifts)] * (np.abs(shifts) < MAX_SHIFT)
        return np.asarray(
            self._weight * (by_time * on_time + by_order * in_order) / (by_time + by_order + 1e-12)
        )


class Routes:
    """Writes join the caller's transaction."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._sql = database.execute
        self._arrivals: dict[str, dict[str, Arrival]] = defaultdict(dict)
        self._fitted: dict[str, dict[str, Route]] = {}
        self._returns: dict[str, float] = {}
        for track, camera, *arrival in self._sql("SELECT * FROM arrivals ORDER BY rowid"):
            self._arrivals[camera][track] = Arrival(*arrival)

    def note(self, camera: str, track: str, arrival: Arrival) -> None:
        arrivals = self._arrivals[camera]
        if arrivals.get(track) == arrival:
            return
        arrivals[track] = arrival
        self._sql(
            "INSERT OR REPLACE INTO arrivals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (track, camera, *arrival)
        )
        if len(arrivals) > REMEMBERED:
            del arrivals[oldest := next(iter(arrivals))]
            self._sql("DELETE FROM arrivals WHERE track = ?", (oldest,))
        self._fitted.pop(camera, None)
        self._returns.pop(camera, None)

    def into(self, camera: str) -> dict[str, Route]:
        """Return the routes that lead here, by the camera that they come from."""
        if camera not in self._fitted:
            by_source = defaultdict(list)
            for arrival in self._arrivals[camera].values():
                if arrival.source and arrival.chance > FAINT:
                    by_source[arrival.source].append(arrival)
            from_nowhere = sum(1 - each.chance for each in self._arrivals[camera].values())
            self._fitted[camera] = {
                source: Route(each, from_nowhere) for source, each in by_source.items() if len(each) > 1
            }
        return self._fitted[camera]

    def busy(self, source: str, camera: str) -> Route | None:
        """Return the route between two cameras, if many of the second one's cows come that way."""
        route = self.into(camera).get(source)
        return route if route and route.traffic >= ONWARD * len(self._arrivals[camera]) else None

    def returns(self, camera: str) -> float:
        """Return how likely a cow who has just been here is to come again, against any other cow."""
        if camera not in self._returns:
            arrivals = self._arrivals[camera].values()
            seen, expected = sum(each.returned for each in arrivals), sum(each.crowd for each in arrivals)
            self._returns[camera] = min(1, max(MIN_RETURNS, (seen / RECOGNISED + DOUBT) / (expected + DOUBT)))
        return self._returns[camera]

    def is_entrance(self, camera: str) -> bool:
        """Tell whether many of its cows come from no other camera."""
        traffic = sum(route.traffic for source, route in self.into(camera).items() if source != camera)
        return traffic <= (1 - ONWARD) * len(self._arrivals[camera])

    def on_the_way(self, camera: str) -> set[str]:
        """Return the cameras that many of its cows come from or go to, and those before and after them."""
        found = [camera]
        for each in found:
            found += sorted(self._neighbours(each) - set(found))
        return set(found[1:])

    def _neighbours(self, camera: str) -> set[str]:
        least = ONWARD * len(self._arrivals[camera])
        return {
            other
            for other in list(self._arrivals)
            for route in (self.into(camera).get(other), self.into(other).get(camera))
            if route and route.traffic >= least
        }

    def patience(self, camera: str) -> float:
        """Return how many seconds to wait for a cow who has left this camera: 0 if most go nowhere."""
        routes = [
            route
            for each in list(self._arrivals)
            if each != camera and (route := self.into(each).get(camera))
        ]
        if sum(route.traffic for route in routes) < ONWARD * len(self._arrivals[camera]) or not routes:
            return 0.0
        return min(HORIZON, 2 * max(0, *(route.longest for route in routes)) + 5)


def delays(arrived: Floats | float, left: Floats | float, arrived_next: Floats | float) -> Floats:
    """Return an `Arrival`'s delay. It is infinite for a cow who was at the next camera first."""
    overlapping = np.where(np.less_equal(arrived, arrived_next), np.subtract(arrived, arrived_next), np.inf)
    return np.where(np.greater(arrived_next, left), np.subtract(arrived_next, left), overlapping)


def _bins(delays: Floats) -> Floats:
    steps = np.sign(delays) * np.log1p(np.abs(delays) / _KNEE) / _BIN
    return np.asarray(np.clip(np.round(steps), -_MIDDLE, _MIDDLE) + _MIDDLE, int)


def _places(shifts: Floats) -> Floats:
    return np.asarray(np.clip(shifts, -MAX_SHIFT, MAX_SHIFT) + MAX_SHIFT, int)
