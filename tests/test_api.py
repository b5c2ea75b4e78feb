"""The page's API over real HTTP, and who is kept out of it."""

import base64
import csv
import io
import socket
from collections import Counter

import pytest

from barnyard import DAY, error_line
from coatprint import state
from coatprint.herd.verdicts import Corrected
from coatprint.times import format_time
from ledger import Ledger
from visitor import served

START = 1_800_000_000


@pytest.fixture
def cows(tmp_path):
    """Five cows are milked twice a day for four days. The first misses the last day."""
    with state.writing(tmp_path) as database, database:
        ledger = Ledger(database, tmp_path)
        cows = ledger.store.cows()
        for milking in range(8):
            for place, cow in enumerate(cows[milking > 5 :]):
                for camera in ("entry", "exit"):
                    ledger.sight(cow, START + milking * DAY / 2 + 10 * place, camera)
    return cows


@pytest.fixture
def page(tmp_path, cows):
    with served(tmp_path) as visitor:
        yield visitor


def test_pages_add_up_to_the_whole(page, cows):
    assert [each["cow"] for each in page.all("/api/cows?limit=2", "cows")] == cows
    assert [each["seq"] for each in page.all("/api/events?limit=7&after=3", "events")] == list(range(4, 82))
    for query, count in {
        "": 76,
        "camera=exit": 38,
        f"cow={cows[0]}": 12,
        f"cow={cows[1]}&camera=exit&since={format_time(START + DAY)}&until={format_time(START + 2 * DAY)}": 2,
    }.items():
        found = page.all(f"/api/sightings?limit=5&{query}", "sightings")
        assert len({each["id"] for each in found}) == len(found) == count
        assert found == sorted(found, key=lambda each: each["end"], reverse=True)


def test_edits_show_in_every_view_and_in_the_record(page, cows):
    page.edit(action="name", cow=cows[3], name="Rösli/2")
    page.edit(action="tag", cow="rösli/2", tag="999 001")
    page.edit(action="merge", cow=cows[3], other=cows[2])
    for search in ("R%C3%96S", "999+0", cows[3]):
        assert [each["cow"] for each in page.get(f"/api/cows?search={search}")["cows"]] == [cows[2]]
    assert page.get("/api/cows/R%C3%B6sli%2F2")["aliases"] == [cows[3]]
    hers = page.get("/api/sightings?cow=999001")["sightings"]
    assert (len(hers), {(each["cow"], each["name"]) for each in hers}) == (32, {(cows[2], "Rösli/2")})
    assert [(each["cow"], each["by"]) for each in page.get("/api/events?type=merge")["events"]] == [
        (cows[3], "person")
    ]
    assert "alias" in page.get("/api/status")["last_edit"]
    page.edit(action="undo")
    page.edit(action="retire", cow=cows[4])
    assert [page.get(f"/api/cows?show={show}")["total"] for show in ("herd", "retired", "all")] == [4, 1, 5]


def test_a_cows_events_are_the_same_by_any_way_of_asking(tmp_path, page, cows):
    with state.writing(tmp_path) as database, database:
        ledger = Ledger(database, tmp_path)
        first = ledger.store.latest(100)[0].stay
        ledger.store.name_sighting(first.id, cows[1])
        ledger.reporter.record(START + 3 * DAY, None, [Corrected(first, cows[1])])
    since, hers = format_time(START + 2 * DAY), page.all(f"/api/events?cow={cows[1]}", "events")
    assert Counter(each["type"] for each in hers) == {"cow": 1, "sighting": 17, "correction": 1}
    for query, count in (("", 9), ("&type=correction", 1), ("&type=sighting", 8), ("&camera=exit", 4)):
        lately = page.all(f"/api/events?cow={cows[1]}&since={since}&limit=3{query}", "events")
        assert len(lately) == count
        assert all(each in hers and each["time"] >= since for each in lately)


def test_a_cow_is_overdue_by_her_own_habits(page, cows):
    (late,) = page.get("/api/cows?show=overdue")["cows"]
    assert (late["cow"], late["usual_absence_hours"]) == (cows[0], 12)


def test_the_share_named_follows_corrections(tmp_path, page):
    with state.writing(tmp_path) as database, database:
        database.execute("UPDATE sightings SET cow = NULL WHERE camera = 'exit' AND rowid < 10")
    quality = page.get("/api/quality")
    totals = {
        camera: [
            sum(each[key] for each in quality["days"] if each["camera"] == camera)
            for key in ("named", "sightings")
        ]
        for camera in ("entry", "exit")
    }
    assert totals == {"entry": [38, 38], "exit": [34, 38]}
    assert quality["models"]["embedder"]["origin"] == "the starter"
    assert len({each["day"] for each in page.get("/api/quality?days=2")["days"]}) == 2


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "'=1", '<script>"a",b'])
def test_a_name_stays_text_in_csv(page, cows, name):
    page.edit(action="name", cow=cows[0], name=name)
    row = next(csv.DictReader(io.StringIO(page.ask("/api/cows.csv").body.decode("utf-8-sig"))))
    assert row["name"] == (name if name.startswith("<") else f"'{name}")


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/cows?limit=1001", 400, "limit"),
        ("/api/cows?serch=a", 400, "Did you mean 'search'"),
        (f"/api/events?after={2**63}", 400, "after"),
        ("/api/sightings?since=yesterday", 400, "since"),
        ("/api/sightings?since=9999-12-31T23:59:59-10:00", 400, "since"),
        ("/api/events?until=0001-01-01", 400, "until"),
        ("/api/sightings?before=1", 400, "before"),
        ("/api/sightings?cow=nobody", 404, "No cow"),
        (f"/api/pictures/{2**64}.jpg", 404, "not found"),
        ("/api/cameras/lane/picture.jpg", 404, "No such camera"),
    ],
)
def test_a_bad_request_is_told_why(page, path, status, cause):
    answer = page.ask(path)
    assert (answer.status, cause in answer.json["error"]) == (status, True)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
        {"Sec_Fetch_Site": "same-site"},
    ],
)
def test_another_site_can_neither_read_nor_change(page, cows, headers):
    for path in ("/api/cows", "/api/cows.csv", "/metrics"):
        assert page.ask(path, **headers).status == 403
    assert page.ask("/api/edits", "POST", {"action": "retire", "cow": cows[0]}, **headers).status == 403
    assert page.get("/api/cows")["total"] == 5


def test_a_form_cannot_edit_and_a_tunnel_can(page, cows):
    edit = {"action": "retire", "cow": cows[0]}
    assert page.ask("/api/edits", "POST", edit, Content_Type="text/plain").status == 415
    assert page.ask("/api/edits", "POST", edit | {"cow": "c" * 200_000}).status == 413
    assert page.ask("/api/edits", "POST", edit, Host="localhost:9", Origin="http://localhost:9").status == 200


def test_a_login_guards_all_but_the_health_check_and_cannot_be_guessed_at(tmp_path, cows):
    def as_user(password):
        return {"Authorization": f"Basic {base64.b64encode(f'farm:{password}'.encode()).decode()}"}

    (file := tmp_path / "settings.toml").write_text('[http]\nuser = "farm"\npassword = "mä:h"')
    with served(tmp_path, file) as page:
        for path in ("/", "/static/app.js", "/api/cows", "/metrics", "/nothing"):
            assert page.ask(path).status == 401
        assert page.ask("/healthz").json["ok"] is False
        assert page.ask("/api/cows", Host="barn.example", **as_user("mä:h")).status == 200
        assert [page.ask("/", **as_user(guess)).status for guess in range(11)] == [401] * 10 + [429]


def test_the_page_is_not_offered_to_others_without_a_login(tmp_path, cows):
    assert "needs a login" in error_line("web", "--state", tmp_path, "--http", "0.0.0.0:8420")
    assert "such as 127.0.0.1:8420" in error_line("run", "--http", "barn")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is taken" in error_line("web", "--state", tmp_path, "--http", taken.getsockname()[1])
