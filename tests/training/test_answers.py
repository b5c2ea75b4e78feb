"""What a person answers is what adapting learns from."""

from coatprint.herd.edits import Merging, Parting, Undoing
from coatprint_training.adapt.sample import take_sample
from pasture import AXES, Farm


def test_answers_become_pairs_until_they_are_undone(database):
    def pairs():
        sample = take_sample(database)
        return len(set(sample.visit)), int(sample.apart.sum()) // 2

    farm = Farm(database)
    cow, double, other = (farm.see(AXES[each]).cow for each in range(3))
    assert pairs() == (3, 0)
    farm.edit(Merging(cow=cow, other=double))
    farm.edit(Parting(cow=double, other=other))
    assert pairs() == (2, 1)
    farm.edit(Undoing())
    farm.edit(Undoing())
    assert pairs() == (3, 0)
