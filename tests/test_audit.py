"""Going over the herd for ids that do not match its cows."""

import numpy as np
import pytest

from coatprint.herd.audit import Findings, audit, looks_to_audit
from pasture import AXES, CALIBRATION, like


def audited(farm, seen_now):
    """Act as if a new embedder gave these passages these vectors, and all others their old ones."""
    looks = looks_to_audit(farm.store)
    vectors = {look: record.look.vector for record, look in farm.store.with_crops(1000)}
    vectors |= {farm.store.look_of(passage.stay.id): vector for passage, vector in seen_now}
    findings = audit(farm.database, looks, vectors, CALIBRATION, farm.strangers)
    farm.store.replace_vectors(vectors)
    farm.restart()
    farm.hear(farm.herd.act_on(findings))
    farm.assert_subscriber_agrees()
    return findings


def passes(farm, *vectors):
    passages = [farm.visit(vector) for vector in vectors]
    farm.play(passages)
    return passages


def test_two_ids_that_a_better_embedder_sees_as_one_are_merged(farm):
    passages = passes(farm, AXES[0], AXES[1], AXES[0], AXES[1], AXES[2])
    audited(farm, [(passages[index], like(AXES[0], 0.9, 100 + index)) for index in (1, 3)])
    assert [farm.name_of(each) == farm.name_of(passages[0]) for each in passages] == [True] * 4 + [False]


def test_cows_who_met_are_never_merged(farm):
    passages = [farm.visit(AXES[index % 2], at=10_000 * (index // 2)) for index in range(4)]
    farm.play(passages)
    assert audited(farm, [(each, AXES[0]) for each in passages]) == Findings([], [])


@pytest.mark.parametrize("has_an_id", [False, True])
def test_an_id_that_holds_two_cows_stays_with_the_one_it_was_given_for(farm, has_an_id):
    *passages, other = passes(farm, *[AXES[0]] * 5, AXES[1 if has_an_id else 2])
    cow = farm.name_of(passages[0])
    audited(farm, [(each, AXES[1]) for each in passages[2:]])
    names = [farm.name_of(each) for each in passages]
    assert names == [cow, cow, *[names[2]] * 3]
    assert names[2] not in (cow, None)
    assert (names[2] == farm.name_of(other)) == has_an_id
    assert (farm.see(AXES[0]).cow, farm.see(AXES[1]).cow) == (cow, names[2])


def test_one_odd_view_or_a_slow_change_splits_nobody(farm):
    odd, slow = passes(farm, *[AXES[0]] * 5), passes(farm, *[AXES[1]] * 12)
    changing = [(each, np.cos(n / 7) * AXES[1] + np.sin(n / 7) * AXES[2]) for n, each in enumerate(slow)]
    assert audited(farm, [(odd[3], AXES[9]), *changing]) == Findings([], [])


def test_unknown_sightings_are_named_or_enrolled_when_a_better_embedder_can_tell(farm):
    first, hers, another = passes(farm, AXES[0], like(AXES[0], 0.45, 100), like(AXES[0], 0.45, 101))
    assert (farm.name_of(hers), farm.name_of(another)) == (None, None)
    audited(farm, [(hers, like(AXES[0], 0.9, 100)), (another, AXES[5])])
    assert farm.name_of(hers) == farm.name_of(first) != farm.name_of(another) is not None


def test_a_tag_goes_with_the_cow_that_it_was_read_on(farm):
    passages = [farm.visit(AXES[0]) for _ in range(4)]
    farm.play(passages, [(each, "B") for each in passages[2:]])
    audited(farm, [(each, AXES[1]) for each in passages[2:]])
    assert (farm.see(AXES[0]).tag, farm.see(AXES[1]).tag) == (None, "B")
