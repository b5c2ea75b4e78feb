"""A herd on vectors whose similarities are known, and a subscriber who applies its changes."""

import itertools
import math

import numpy as np

from coatprint.herd.editor import Editor
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Corrected, Described, Merged, Passage, Sighted
from coatprint.inference.manifest import Calibration
from coatprint.tracking.coat import Coat, Shot

CALIBRATION = Calibration(slope=12, even_odds=0.2, crowding_weight=0.4, too_plain=0.8, same_track=0.3)
AXES = np.eye(256, dtype=np.float32)
PLAIN = AXES[255]
CROP = np.random.default_rng(0).integers(0, 256, (64, 150, 3), np.uint8)


def like(vector, similarity, axis):
    return similarity * vector + (1 - similarity**2) ** 0.5 * AXES[axis]


class Farm:
    def __init__(self, database, budget=1e9, strangers=None):
        self.database, self.budget = database, budget
        self.strangers = np.array([PLAIN] * 8 + (strangers or []))
        self.clock = itertools.count(0, 10_000)
        self.ids = map(str, itertools.count())
        self.heard, self.tags, self.aliases, self.history = {}, {}, {}, []
        self.cows = {}
        self.restart()

    def edit(self, edit):
        editor = Editor(self.store, len(PLAIN), lambda crops: np.array([AXES[7] for _ in crops]), 0)
        self.hear(editor.apply(edit)[1])
        self.herd.refresh(editor.touched)

    def restart(self):
        self.store = HerdStore(self.database)
        self.herd = Herd(self.store, CALIBRATION, self.strangers, self.budget)

    def visit(self, vector, at=None, camera="lane", shots=5, walked=True, run="first"):
        start, name = next(self.clock) if at is None else at, next(self.ids)
        return Passage(
            Stay(name, name, camera, start, start + 5, start, f"{camera} {run}"),
            Coat([Shot(start, CROP, vector)] * shots),
            walked,
        )

    def end(self, visit, others=(), final=True):
        self.hear(self.herd.conclude(visit, others, final))
        return next(change.verdict for change in self.changes if isinstance(change, Sighted))

    def see(self, vector, **options):
        return self.end(self.visit(vector, **options))

    def gallery(self, cow):
        return [look for owner, look, *_ in self.store.gallery() if owner == cow]

    def hear(self, changes):
        self.changes = changes
        self.history += changes
        for change in changes:
            match change:
                case Described(cow, tag):
                    assert tag is None or tag not in {
                        each for other, each in self.tags.items() if other != cow
                    }
                    assert cow not in self.aliases
                    self.tags[cow], self.cows[cow] = tag, change
                case Merged(cow, None):
                    del self.aliases[cow]
                case Merged(cow, into):
                    del self.tags[cow], self.cows[cow]
                    self.aliases[cow] = into
                case Sighted(stay, verdict):
                    assert verdict.cow is None or verdict.tag == self.tags[verdict.cow]
                    self.heard[stay.id] = verdict.cow
                case Corrected(stay, cow, tag):
                    assert stay.id in self.heard
                    assert cow is None or tag == self.tags[self.id_now(cow)]
                    self.heard[stay.id] = cow

    def name_of(self, passage):
        """Return who the subscriber now takes a recorded passage for."""
        return self.id_now(self.heard[passage.stay.id])

    def id_now(self, cow):
        while cow in self.aliases:
            cow = self.aliases[cow]
        return cow

    def play(self, passages, reads=()):
        """Show passages in time order, each first while open. `reads` are pairs of a passage and a tag."""
        moments = [(each.stay.start, False, each) for each in passages]
        in_view, self.live = [], {}
        for time, is_over, passage in sorted(
            moments + [(e.stay.end, True, e) for e in passages], key=lambda m: m[:2]
        ):
            self.hear(self.herd.catch_up(time))
            in_view = [each for each in in_view if each is not passage]
            beside = [each for each in in_view if each.stay.camera == passage.stay.camera]
            if is_over:
                self.end(passage, beside)
                continue
            in_view.append(passage)
            self.live[passage.stay.id] = self.herd.name([*beside, passage])[-1]
            for tag in (tag for each, tag in reads if each is passage):
                self.hear(self.herd.read_tag(passage.stay.track, tag, time))
        self.hear(self.herd.catch_up(math.inf))

    def assert_subscriber_agrees(self):
        stored = self.database.execute(
            "SELECT s.id, coalesce(merged_into, cow) FROM sightings s LEFT JOIN cows ON cows.id = cow "
            "WHERE camera != ''"
        )
        for sighting, cow in stored:
            assert self.id_now(self.heard[sighting]) == cow
        assert {cow: self.id_now(cow) for cow in self.aliases} == self.store.aliases()
        assert {(cow, each.name, each.retired) for cow, each in self.cows.items()} == set(
            self.database.execute("SELECT id, name, retired FROM cows WHERE merged_into ISNULL")
        )
        assert {tag: cow for cow, tag in self.tags.items() if tag} == dict(
            self.database.execute("SELECT tag, cow FROM tags")
        )
        assert self.tags.keys() == set(self.store.cows())
