"""A large simulated herd over weeks, as crops: cows get dirty, go dry and return, leave and join.

Prints the share named right and wrong in each week, and fails if wrong names reach 0.5% or the last
week is worse than the second.
"""

import argparse
import itertools
import math
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np

from coatprint import state
from coatprint.config import Settings
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Corrected, Merged, Passage, Sighted
from coatprint.models.loading import load_models
from coatprint.models.shelf import Install
from coatprint.simulation.cow import random_cow
from coatprint.simulation.noise import smooth
from coatprint.simulation.portraits import Photographer, is_plain, random_herd
from coatprint.tracking.coat import Coat, Shot

DAY, DRY_DAYS = 86_400, 35
# Daily chances. A cow goes dry about once a year, and a third of the herd is replaced in that time.
GOES_DRY, IS_REPLACED = 1 / 330, 1 / 1000
BYPASS, OVERTAKE = 0.05, 0.1
MAX_WRONG = 0.005
SHAPE = (48, 96)


class Animal:
    def __init__(self, cow, rng):
        self.cow, self.back_on, self.dirt = cow, 0, smooth(rng, SHAPE, 14)
        self.is_plain = is_plain(cow)

    def age(self, rng):
        """Her dirt comes and goes over about ten days, on top of each picture's own."""
        self.dirt = 0.9 * self.dirt + 0.436 * smooth(rng, SHAPE, 14)

    def soiled(self, crop):
        muck = np.clip(self.dirt - np.linspace(0.2, 1.4, SHAPE[1]), 0, 1)[..., None] * 0.6
        return (crop - muck * np.maximum(crop.astype(float) - 70, 0)).astype(np.uint8)


class Subscriber:
    """An id belongs to the animal that it was first published for. A correction undoes no wrong name."""

    def __init__(self):
        self.truth, self.owner, self.since, self.outcomes = {}, {}, {}, defaultdict(set)
        self.merged = self.wrong_merges = 0

    def hear(self, changes):
        for change in changes:
            match change:
                case Sighted(stay, verdict):
                    self.judge(stay, verdict.cow)
                case Corrected(stay, cow):
                    self.judge(stay, cow)
                case Merged(cow, into) if cow in self.owner:
                    self.merged += 1
                    self.wrong_merges += self.owner.setdefault(into, self.owner[cow]) is not self.owner[cow]

    def judge(self, stay, cow):
        animal, day, _ = self.truth[stay.id]
        if cow and self.owner.setdefault(cow, animal) is not animal:
            self.outcomes[stay.id].add("wrong")
        elif cow and self.since.setdefault(cow, day) < day:
            self.outcomes[stay.id].add("right")

    def weeks(self):
        weeks = defaultdict(Counter)
        for sighting, (_, day, counts) in self.truth.items():
            outcomes = self.outcomes[sighting]
            weeks[day // 7].update(
                passes=1, returns=counts, wrong="wrong" in outcomes, right=counts and outcomes == {"right"}
            )
        return weeks


def milking(rng, present, day, cameras):
    """Return who passes which camera when, in time order."""
    order = [present[index] for index in rng.permutation(len(present))]
    entries, passes = day * DAY + np.cumsum(rng.uniform(2.5, 6, len(order))), []
    for camera in range(cameras):
        for index in np.flatnonzero(rng.random(len(order) - 1) < OVERTAKE * bool(camera)):
            order[index], order[index + 1] = order[index + 1], order[index]
        times = entries + 12 * camera + rng.normal(0, 0.7, len(order))
        passes += [(t, camera, each) for t, each in zip(times, order, strict=True) if rng.random() > BYPASS]
    return sorted(passes, key=lambda each: each[:2])


def days(rng, cows, count, cameras):
    """Yield each day's passes, and a crop of each."""
    animals, photographer = [Animal(cow, rng) for cow in random_herd(rng, cows)], Photographer(rng, SHAPE[1])
    for day in range(count):
        for index, animal in enumerate(animals):
            animal.age(rng)
            if rng.random() < IS_REPLACED:
                animals[index] = Animal(random_cow(rng), rng)
            elif animal.back_on <= day and rng.random() < GOES_DRY:
                animal.back_on = day + DRY_DAYS
        passes, crops = milking(rng, [each for each in animals if each.back_on <= day], day, cameras), []
        for first in range(0, len(passes), 64):
            group = [animal for *_, animal in passes[first : first + 64]]
            crops += map(Animal.soiled, group, photographer.crops([each.cow for each in group], 1))
        yield passes, crops


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cows", type=int, default=1000)
    parser.add_argument("--days", type=int, default=60)
    parser.add_argument("--cameras", type=int, default=1, help="one after the other")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    rng, numbers = np.random.default_rng(options.seed), itertools.count()
    models, subscriber, seen = load_models(Settings(models=options.models), Install()), Subscriber(), set()

    with tempfile.TemporaryDirectory() as folder, state.writing(Path(folder)) as database:
        herd = Herd(store := HerdStore(database), models.calibration, models.embedder.strangers, 2e9)
        for day, (passes, crops) in enumerate(days(rng, options.cows, options.days, options.cameras)):
            for (time, camera, animal), crop, vector in zip(
                passes, crops, models.embedder(crops), strict=True
            ):
                name = str(next(numbers))
                subscriber.truth[name] = animal, day, animal in seen and not animal.is_plain
                # A track's crops share their light and pose, so one view stands for all four.
                stay = Stay(name, name, str(camera), time, time + 5, time, str(camera))
                subscriber.hear(herd.catch_up(time))
                subscriber.hear(
                    herd.conclude(Passage(stay, Coat([Shot(time, crop, vector)] * 4), True), [], True)
                )
            subscriber.hear(herd.catch_up(math.inf))
            seen.update(animal for *_, animal in passes)
            database.commit()
            if day % 7 == 6 or day == options.days - 1:
                week = subscriber.weeks()[day // 7]
                print(
                    f"Day {day + 1}: {week['passes']} passes this week; of returning marked cows "
                    f"{week['right'] / max(1, week['returns']):.3f} named right; "
                    f"{week['wrong'] / week['passes']:.4f} "
                    f"of all named wrong; {store.count_cows()} ids for {len(seen)} cows; "
                    f"{subscriber.wrong_merges} of {subscriber.merged} merges wrong.",
                    flush=True,
                )

    weeks = list(subscriber.weeks().values())
    wrong, right = (
        [each[part] / max(1, each[whole]) for each in weeks]
        for part, whole in (("wrong", "passes"), ("right", "returns"))
    )
    second = min(1, len(weeks) - 1)
    sys.exit(max(wrong) >= MAX_WRONG or wrong[-1] > wrong[second] or right[-1] < right[second])


if __name__ == "__main__":
    main()
