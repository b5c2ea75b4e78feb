"""`coatprint herd` with files: photos to enrol from, and herd lists."""

import csv
import io
import json

import av
import cv2
import pytest

from barnyard import coatprint, error_line, read_events
from coatprint.errors import CoatprintError
from coatprint.herd.edits import Naming, Retagging, Retiring, Undoing
from coatprint.herd.listing import read_herd, write_herd
from pasture import AXES


def take_in(farm, tmp_path, text):
    (path := tmp_path / "herd.csv").write_bytes(text.encode())
    farm.edit(read_herd(path))


def test_cows_enrolled_from_photos_are_named_at_their_first_pass(tmp_path, first_day, second_day):
    folders = {0: "Daisy", 1: "999 000 000 000 012", 2: "empty"}
    with av.open(first_day.path) as video:
        for index, (frame, truth) in enumerate(zip(video.decode(video=0), first_day.truth, strict=True)):
            for cow in (
                cow for cow in folders if cow in truth and 0.3 < truth[cow].x < 0.7 and index % 8 == 0
            ):
                (folder := tmp_path / "photos" / folders[cow]).mkdir(parents=True, exist_ok=True)
                left, picture = round(truth[cow].x * 640) - 110, frame.to_ndarray(format="bgr24")
                cv2.imwrite(str(folder / f"{index}.JPG"), picture[:, left : left + 250] * (cow != 2))
    result = coatprint("herd", "enrol", tmp_path / "photos", status=1)
    assert result.stdout.count("is enrolled") == 2
    assert result.stderr.endswith("empty, so that cow is not enrolled.\n")
    hint = ("--torso-length", 0.22 * 640 / 250)
    assert "gets" in coatprint("herd", "enrol", tmp_path / "photos/Daisy", *hint).stdout
    coatprint("herd", "undo")

    coatprint("run", f"--camera=lane={second_day.path}", "--events", events := tmp_path / "events")
    seen = {second_day.cow_of(each): each for each in read_events(events, "sighting")}
    assert (len(seen), seen[0]["name"], seen[1]["tag"]) == (6, "Daisy", "999000000000012")
    daisy = json.loads(coatprint("herd", "show", "daisy", "--json").stdout)
    assert [each["id"] for each in daisy["sightings"]] == [seen[0]["id"]]
    assert "no whole cow" in coatprint("herd", "enrol", tmp_path / "photos/empty", *hint, status=1).stderr
    assert "several cows" in error_line("herd", "enrol", tmp_path / "photos", "--name=All")


@pytest.mark.parametrize(
    "text",
    [
        "tag,name\n7,Daisy\n8,Bella\n",
        "\ufeffHerd list, January\r\n\r\nName;Born;Ear Tag\r\n Daisy ;2021;'7\r\n;;\r\nBella;2022;8\r\n",
        "Cow\tEID\nDaisy\t7\nBella\t8",
    ],
)
def test_a_listed_name_follows_its_tag_also_when_that_is_bound_later(farm, tmp_path, text):
    daisy, bella = (farm.see(AXES[each]).cow for each in (0, 1))
    farm.edit(Retagging(cow=daisy, tag="7"))
    take_in(farm, tmp_path, text)
    assert (farm.cows[daisy].name, farm.cows[bella].name) == ("Daisy", None)
    for _ in range(2):
        farm.play([passage := farm.visit(AXES[1])], [(passage, "8")])
    assert farm.see(AXES[1]).name == "Bella"
    farm.edit(Retagging(cow=bella, tag="7"))
    assert (farm.cows[daisy].name, farm.cows[bella].name) == (None, "Daisy")
    farm.edit(Undoing())
    assert (farm.cows[daisy].name, farm.cows[bella].name) == ("Daisy", "Bella")
    farm.assert_subscriber_agrees()


def wears(farm, axis, tag):
    for _ in range(3):
        farm.play([passage := farm.visit(AXES[axis])], [(passage, tag)])


@pytest.mark.parametrize(
    "edit", [Retiring(cow="7"), Retagging(cow="7", tag="8"), Naming(cow="7", name="Daisy")], ids=repr
)
def test_a_transponder_that_is_used_again_does_not_bring_the_old_name(farm, tmp_path, edit):
    daisy, heifer = (farm.see(AXES[each]).cow for each in (0, 1))
    take_in(farm, tmp_path, "tag,name\n7,Daisy")
    wears(farm, 0, "7")
    farm.edit(edit)
    wears(farm, 1, "7")
    assert (farm.cows[daisy].name, farm.cows[heifer].name, farm.tags[heifer]) == ("Daisy", None, "7")


def test_a_list_renames_neither_a_retired_cow_nor_one_that_it_only_numbers(farm, tmp_path):
    old, heifer, bella = (farm.see(AXES[each]).cow for each in range(3))
    take_in(farm, tmp_path, f"cow,tag,name,retired\n{old},7,Daisy,true\n{bella},8,Bella,")
    take_in(farm, tmp_path, "number,EID,name\n411,7,-\n412,8,N/A")
    wears(farm, 1, "7")
    assert [farm.cows[cow].name for cow in (old, heifer, bella)] == ["Daisy", "411", "Bella"]
    farm.edit(Undoing())
    assert [farm.cows[cow].name for cow in (old, heifer, bella)] == ["Daisy", None, "Bella"]


def test_an_export_can_be_edited_and_imported_and_that_undone(farm, tmp_path):
    cows = [farm.see(AXES[each]).cow for each in range(3)]
    take_in(farm, tmp_path, f"cow,tag,name\n{cows[0]},007,=1+1\n{cows[1]},008,\n")
    before = dict(farm.cows)
    write_herd(farm.database, text := io.StringIO())
    assert next(csv.DictReader(io.StringIO(text.getvalue())))["name"] == "'=1+1"
    take_in(farm, tmp_path, text.getvalue())
    assert (farm.changes, before[cows[0]].name) == ([], "=1+1")
    swapped = text.getvalue().replace(",007,", ",x,").replace(",008,", ",007,").replace(",x,", ",008,")
    take_in(farm, tmp_path, swapped.replace(",,,false", ",,,TRUE"))
    assert [(farm.cows[cow].tag, farm.cows[cow].name, farm.cows[cow].retired) for cow in cows] == [
        ("008", "=1+1", False),
        ("007", None, False),
        (None, None, True),
    ]
    farm.edit(Undoing())
    assert farm.cows == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tag,name\n7,A\n9.99E+14,B", "line 3: tag: a spreadsheet"),
        ("tag,name\n7,A\n7,B", "Line 3: 7 is on line 2 too"),
        ("cow,name\ncaaaaaaaaaaaaa,A", "Line 2: No cow has"),
        ('tag,name\n7,A\n8,"B\n9,C', "line 3: a quote is not closed"),
        ("tag,name\n7,Daisy, the big", "line 2: it has more cells"),
        ("born,breed\n2020,HF", "no header"),
    ],
)
def test_a_list_with_a_fault_names_its_line(farm, tmp_path, text, cause):
    with pytest.raises(CoatprintError, match=cause):
        take_in(farm, tmp_path, text)
