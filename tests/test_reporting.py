"""How the herd's rarer decisions and a standing cow reach a subscriber and the history."""

import csv
import io

import numpy as np
import pytest

from barnyard import DAY_1, coatprint, read_events
from coatprint import state
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import UNKNOWN, Corrected, Described, Merged, Sighted, Verdict
from coatprint.messaging.events_file import EventsFile
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.tracking.geometry import Torso
from coatprint.tracking.track import Track


@pytest.fixture
def track():
    return Track("t", "lane", "footage", 0.5625, Torso(0.5, 0.3, 0.2, 0.08, 0), DAY_1, 0.9, np.zeros(24))


def test_merges_and_corrections_are_recorded_and_followed_by_the_history(tmp_path, track):
    stays = [Stay(f"s{n}", f"t{n}", "lane", DAY_1 + n, DAY_1 + n, DAY_1 + n, "footage") for n in range(3)]
    with state.writing(tmp_path) as database, database:
        store, reporter = HerdStore(database), Reporter("barn", Outbox(database), None, None)
        for cow, stay in zip(("old", "young"), stays, strict=False):
            store.add_cow(cow, stay.end)
            store.add_sighting(stay, cow)
            reporter.record(
                stay.end, "lane", [Described(cow), Sighted(stay, Verdict("new", cow, 0.9))], track
            )
        store.add_sighting(stays[2], "old")
        store.merge("young", "old")
        reporter.record(
            DAY_1 + 2,
            "lane",
            [
                Sighted(stays[2], UNKNOWN),
                Merged("young", "old"),
                Described("old"),
                Corrected(stays[2], "old"),
            ],
            track,
        )

    rows = list(
        csv.DictReader(
            io.StringIO(coatprint("events", "--state", tmp_path, "--cow", "young", "--format", "csv").stdout)
        )
    )
    assert [(row["type"], row["cow"], row["into"], row["sighting"]) for row in rows[3:]] == [
        ("sighting", "young", "", ""),
        ("sighting", "", "", ""),
        ("merge", "young", "old", ""),
        ("cow", "old", "", ""),
        ("correction", "old", "", "s2"),
    ]
    assert [row["cow_now"] for row in rows] == ["old"] * 8


def test_a_standing_cow_is_reported_every_five_seconds_and_at_once_when_named(tmp_path, track):
    with state.writing(tmp_path) as database:
        reporter = Reporter("barn", Outbox(database), None, file := EventsFile(tmp_path / "events.jsonl"))
        for step in range(60):
            track.seen = DAY_1 + step / 5
            reporter.identities(
                int(2 * track.seen),
                track.seen,
                [track],
                [Verdict("known", "c1", 0.99) if step >= 7 else UNKNOWN],
            )
        file.close()
    told = [(event["time"][17:21], event["cow"]) for event in read_events(tmp_path / "events.jsonl")]
    assert told == [("00.0", None), ("01.4", "c1"), ("05.0", "c1"), ("10.0", "c1")]
