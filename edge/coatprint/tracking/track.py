"""One cow's stay under one camera: where she is, where she is going and which end is her head."""

import bisect
import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from coatprint.arrays import Floats
from coatprint.tracking.coat import Coat
from coatprint.tracking.geometry import Detection, Torso, turn

CONFIRMING_HITS = 3
CONFIRMING_CONVICTION = 0.5  # A person may scrape past the sure score in a few frames, but not by this much.
MOVING_SPEED = 0.15  # torso lengths a second
LONG_GAP = 0.85  # After this many seconds unseen, a cow's looks are checked again.
NAMING_SECONDS = 3.0
STEADY_SURPRISE = 0.1  # torso lengths
PATH_STEP = 0.15  # torso lengths between two points of a path
MAX_COURSE_STEP = 30.0  # degrees
HEAD_EVIDENCE_LIMIT = 12.0
HEAD_EVIDENCE_PER_TORSO = 10.0  # Cows walk forwards, so a torso length of walking outvotes many looks.


@dataclass(eq=False)
class Track:
    id: str
    camera: str
    footage: str  # Changes when the camera's time line breaks.
    aspect: float  # Of the picture: height / width.
    torso: Torso
    seen: float  # When she was last detected.
    score: float
    thumbnail: Floats
    velocity: complex = 0j  # Across and down, a second.
    head_evidence: float = 0.0  # Log odds that the heading is not reversed.
    steady: bool = False  # She was just where she was expected.
    missed: bool = False  # She was not found when she was last looked for.
    hits: int = 1
    conviction: float = 0.0  # By how much her scores have beaten the sure score, added up.
    confirmed: bool = False
    travelled: float = 0.0  # Her greatest distance from where she was first seen, in torso lengths.
    found_again: float = -math.inf  # When she last came back from a long gap.
    coat: Coat = field(default_factory=Coat)
    path: list[tuple[float, Torso]] = field(init=False)  # Since the start of the current part.
    arrived: float = field(init=False)
    _origin: Torso = field(init=False)

    def __post_init__(self) -> None:
        self.path, self.arrived, self._origin = [(self.seen, self.torso)], self.seen, self.torso

    @property
    def start(self) -> float:
        return self.path[0][0]

    @property
    def speed(self) -> float:
        """In torso lengths a second."""
        return abs(self.velocity) / self.torso.length

    @property
    def moving(self) -> bool:
        return self.speed > MOVING_SPEED

    @property
    def is_at_rest(self) -> bool:
        """One who has just halted still gives the crops for her name. One who is half hidden never will."""
        may_yet_be_named = self.coat.is_wanting and self.seen - self.path[-1][0] < NAMING_SECONDS
        return not (self.moving or self.coat.strays or may_yet_be_named)

    def predicted(self, time: float) -> Torso:
        centre = self.torso.centre + self.velocity * (time - self.seen)
        return Torso(centre.real, centre.imag, *self.torso[2:])

    def course(self) -> float:
        """Return her heading, turned a step towards the line along which she walks."""
        if self.speed < 2 * MOVING_SPEED:
            return self.torso.heading
        walking = math.degrees(cmath.phase(self.velocity))
        aside = turn(2 * self.torso.heading, 2 * walking) / 2
        return self.torso.heading + min(max(aside, -MAX_COURSE_STEP), MAX_COURSE_STEP)

    def faces_same_way(self, torso: Torso) -> bool:
        return abs(turn(self.torso.heading, torso.heading)) <= 90

    def follow(self, time: float, detection: Detection, thumbnail: Floats, sure_score: float) -> None:
        found, last, elapsed = detection.torso, self.torso, time - self.seen
        look = 0.5 * head_log_odds(detection)
        if not self.faces_same_way(found):
            found, thumbnail, look = found.reversed(), thumbnail[::-1], -look

        expected = self.predicted(time)
        surprise = found.centre - expected.centre
        # Gains follow the time since the last look, so smoothing is the same at any frame rate.
        position_gain, speed_gain, size_gain = (1 - math.exp(-elapsed / lag) for lag in (0.13, 0.45, 0.5))
        if self.hits == 1:
            position_gain, speed_gain = 1.0, 0.7
        centre = expected.centre + position_gain * surprise
        self.velocity += speed_gain * surprise / elapsed
        self.torso = Torso(
            centre.real,
            centre.imag,
            last.length + size_gain * (found.length - last.length),
            last.width + size_gain * (found.width - last.width),
            (last.heading + position_gain * turn(last.heading, found.heading)) % 360,
        )
        self.thumbnail = self.thumbnail + size_gain * (thumbnail - self.thumbnail)
        margin = detection.score - sure_score
        self.steady = margin >= 0 and abs(surprise) < STEADY_SURPRISE * last.length
        if elapsed > LONG_GAP:
            self.found_again = time
        self.seen, self.score = time, detection.score
        self.hits += 1
        self.conviction += margin
        self.confirmed |= self.hits >= CONFIRMING_HITS and self.conviction >= CONFIRMING_CONVICTION
        self.travelled = max(self.travelled, self.torso.distance(self._origin) / self.torso.length)

        walked = last.towards(centre).real
        self._weigh_head(
            look * min(1, 5 * elapsed) + (HEAD_EVIDENCE_PER_TORSO * walked if self.moving else 0)
        )
        self._extend_path()

    def _weigh_head(self, evidence: float) -> None:
        self.head_evidence = min(self.head_evidence + evidence, HEAD_EVIDENCE_LIMIT)
        if self.head_evidence < -1:
            self.head_evidence = -self.head_evidence
            self.torso, self.thumbnail = self.torso.reversed(), self.thumbnail[::-1]
            self.path = [(time, torso.reversed()) for time, torso in self.path]
            self.coat = Coat()  # Its crops were cut back to front.

    def _extend_path(self) -> None:
        time, torso = self.path[-1]
        shifted = self.torso.distance(torso) >= PATH_STEP * torso.length
        turned = abs(turn(torso.heading, self.torso.heading)) >= 20
        if shifted or turned or (self.moving and self.seen - time >= 0.3):
            self.path.append((self.seen, self.torso))

    def whole_path(self) -> list[tuple[float, Torso]]:
        return self.path if self.path[-1][0] == self.seen else [*self.path, (self.seen, self.torso)]

    def place_at(self, time: float) -> Torso | None:
        """Return where she was, or None if she was not in view during this part."""
        if not self.missed and self.seen < time <= self.seen + LONG_GAP:  # She is carried.
            return self.predicted(time)
        return place_on(self.whole_path(), time)

    def begin_next_part(self) -> None:
        self.path = [(self.seen, self.torso)]


def place_on(path: Sequence[tuple[float, Torso]], time: float) -> Torso | None:
    times, torsos = zip(*path, strict=True)
    if not times[0] <= time <= times[-1] + LONG_GAP:
        return None
    # While she stands her path has no points, so she left the last one only just before the next.
    after = min(bisect.bisect_left(times, time), len(times) - 1)
    before = max(after - 1, 0)
    span = min(times[after] - times[before], 1.0)
    share = min(max(1 - (times[after] - time) / span, 0), 1) if span else 1
    centre = torsos[before].centre * (1 - share) + torsos[after].centre * share
    return Torso(centre.real, centre.imag, *torsos[after][2:])


def head_log_odds(detection: Detection) -> float:
    certainty = min(detection.head_certainty, 0.95)
    return math.log(certainty / (1 - certainty))
