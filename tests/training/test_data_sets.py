"""Data sets as people really keep them."""

import json
import os
import shutil
import tracemalloc
import unicodedata

import cv2
import numpy as np
import pytest
from farms import DAYS, mark, scenes
from PIL import Image

from coatprint.errors import CoatprintError
from coatprint.tracking.geometry import Torso, turn
from coatprint_training.data.annotations import read_frames
from coatprint_training.data.crops import read_crops
from coatprint_training.data.files import TEST, TRAIN, VAL
from coatprint_training.evaluation.identification import Neighbours, chunks_of

CROP = np.arange(24 * 48 * 3, dtype=np.uint8).reshape(24, 48, 3)


def lay_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(cv2.imencode(".png", CROP)[1].tobytes() + name.encode())
    return root


def test_the_last_day_tests_and_the_one_before_validates(crops):
    data = read_crops(crops)
    assert (data.days, data.cameras, len(data.cows)) == (DAYS, ["1", "2"], 6)
    days = [
        {data.split(each).path(row).parts[-3] for row in range(len(data.split(each)))} for each in range(3)
    ]
    assert days == [set(DAYS[:2]), {DAYS[2]}, {DAYS[3]}]


def test_an_untidy_copy_gives_the_same_crops(tmp_path, crops):
    root = shutil.copytree(crops, tmp_path / "Kühe 2023" / "unpacked")
    for day, form in zip(DAYS, ("NFC", "NFD") * 2, strict=True):
        (root / day / "006").rename(root / day / unicodedata.normalize(form, "Zoé $1 <b>"))
        (root / day / "empty cow").mkdir()
    (root / DAYS[0]).rename(root / "2023-08-30")
    first, second, third, fourth = sorted((root / DAYS[1] / "001").iterdir())
    first.rename(first.with_suffix(".JPG"))
    Image.open(second).save(second, "PNG")
    Image.open(third).convert("L").save(third)
    exif = Image.Exif()
    exif[0x0112] = 6  # Stored on its side.
    Image.open(fourth).rotate(90, expand=True).save(fourth, exif=exif, quality=98)
    for clutter in (
        ".DS_Store",
        f"{DAYS[1]}/001/._00000_1.jpg",
        "__MACOSX/x/1.jpg",
        f"{DAYS[1]}/001/Thumbs.db",
        "videos/a/b.jpg",
    ):
        (root / clutter).parent.mkdir(parents=True, exist_ok=True)
        (root / clutter).write_text("no picture")
    (root / "2023Sep03").mkdir()

    clean, untidy = read_crops(crops), read_crops(root.parent)
    assert untidy.cows == [*clean.cows[:5], "Zoé $1 <b>"]
    for column in ("cow", "day", "camera", "split", "width", "height"):
        assert untidy[column].tolist() == clean[column].tolist()
    for row in range(len(clean)):
        grey = [cv2.cvtColor(each.picture(row), cv2.COLOR_BGR2GRAY).astype(int) for each in (clean, untidy)]
        assert np.abs(grey[0] - grey[1]).mean() < 3


@pytest.mark.parametrize(
    ("folders", "sizes"),
    [
        ([""], [20, 4, 4]),
        (["train/", "test/"], [24, 4, 28]),
        (["Train/", "valid/", "test/"], [28, 28, 28]),
        (["day1/", "day2/"], [24, 4, 28]),
        (["day9/", "day10/", "day11/"], [28, 28, 28]),
    ],
)
def test_other_layouts(tmp_path, folders, sizes):
    cows = ("20230814", "Daisy")  # An ear tag may look like a date.
    data = read_crops(
        lay_out(tmp_path, *(f"{f}{cow}/{n}.png" for f in folders for cow in cows for n in range(14)))
    )
    assert (data.cows, [len(data.split(each)) for each in (TRAIN, VAL, TEST)]) == (list(cows), sizes)
    assert str(data.split(TEST).path(-1)).endswith(f"{folders[-1]}Daisy/13.png")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png"], "fewer than two cows"),
        (
            ["2023Aug14/a/1.png", "2023Aug14/b/1.png", "Monday/a/1.png"],
            "Monday holds pictures but is not a day",
        ),
        (["2023Aug14/a/1.png", "2023Aug14/loose.png"], "loose.png is in no cow's folder"),
        (["Monday/a/1.png", "Tuesday/a/1.png"], "could be days or cows"),
    ],
)
def test_an_unclear_layout_is_named(tmp_path, names, message):
    with pytest.raises(CoatprintError, match=message):
        read_crops(lay_out(tmp_path, *names))


def test_every_unreadable_picture_is_named(tmp_path, crops):
    root = shutil.copytree(crops, tmp_path / "data")
    cut, empty, link = sorted((root / DAYS[3] / "002").iterdir())[:3]
    cut.write_bytes(cut.read_bytes()[:-400])
    empty.write_bytes(b"")
    link.unlink()
    link.symlink_to("gone")
    with pytest.raises(CoatprintError, match=f"{cut}.*{empty}.*{link}"):
        read_crops(root)


def test_memory_hardly_grows_with_the_crops(tmp_path):
    def peak(count):
        root = lay_out(tmp_path / str(count), "0/0.png")
        for cow in range(1, count // 100):
            (root / str(cow)).mkdir()
            for frame in range(100):
                os.link(root / "0/0.png", root / str(cow) / f"{frame}.png")
        tracemalloc.start()
        data, neighbours = read_crops(root), Neighbours(np.ones((10, 128), np.float32), count // 100)
        for vectors, cows in chunks_of(data, lambda crops: np.ones((sum(1 for _ in crops), 128), np.float32)):
            neighbours.meet(vectors, cows)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert (peak(6000) - peak(1000)) / 5000 < 200  # Bytes for each. Her vector alone has 512.


@pytest.fixture(scope="module")
def marked():
    return list(scenes())


@pytest.mark.parametrize(
    ("form", "angles", "boxes"),
    [
        ("coco", "clockwise", "headed"),
        ("coco counter", "counter-clockwise", "headed"),
        ("coco outlined", None, "headed"),
        ("coco counter outlined", None, "headed"),
        ("rolabelimg", None, "headed"),
        ("yolo-obb", None, "rotated"),
        ("yolo", None, "upright"),
        ("coco upright", None, "upright"),
    ],
)
def test_each_label_format_gives_the_same_cows(tmp_path, marked, form, angles, boxes):
    data = read_frames(mark(tmp_path, form, marked), angles)
    assert data.boxes == boxes
    kinds = []
    for frame, (_, torsos) in zip(data.frames, marked, strict=True):
        for (found, kind), true in zip(frame.labels, torsos, strict=True):
            sides = np.ptp(true.corners(), axis=0) if boxes == "upright" else true[2:4]
            assert found.scaled(320)[:4] == pytest.approx((*true[:2], *sides), abs=0.05)
            factor = {"headed": 1, "rotated": 2, "upright": 0}[kind]
            kinds.append((kind, abs(turn(factor * found.heading, factor * true.heading)) < 0.1))
    # In a crowd, roLabelImg's head boxes can leave a cow's direction open, but never wrong.
    assert all(is_right for _, is_right in kinds)
    assert np.mean([kind == boxes for kind, _ in kinds]) > (0.8 if form == "rolabelimg" else 0.999)


def test_a_lone_val_is_the_test_and_names_may_repeat_across_splits(tmp_path, marked):
    for split, part in (("train", marked[:16]), ("val", marked[16:])):
        mark(tmp_path / "flat", "yolo", part)
        for kind in ("images", "labels"):
            shutil.move(tmp_path / "flat" / kind, tmp_path / "set" / kind / split)
    data = read_frames(tmp_path / "set")
    assert {frame.path.parent.name for frame in data.split(TEST)} == {"val"}
    assert [len(frame.labels) for frame in data.frames] == [len(torsos) for _, torsos in marked]
    assert 0 < len(data.split(VAL)) < 4


def test_label_files_as_windows_saves_them(tmp_path, marked):
    clean = read_frames(mark(tmp_path, "yolo", marked)).digest()
    for path in (tmp_path / "labels").iterdir():
        path.write_text(
            "\ufeff" + path.read_text().replace(" ", "\t ").replace("\n", "\r\n\r\n") + "\r\n", newline=""
        )
    (tmp_path / "labels" / "classes.txt").write_text("cow")
    (tmp_path / "README.txt").write_text("Our cows.")
    assert read_frames(tmp_path).digest() == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("0.txt", "0 .5 .5 .2 .1\n0 .5 .5 .2", r"0\.txt, line 2: give a class and four"),
        ("0.txt", "0 160 90 60 30", "not pixels"),
        ("0.txt", "0 0,5 0,5 0,2 0,1", "line 1: a value is missing or is no number"),
        ("0.txt", "0 .5 .5 0 .1", "no size"),
        ("0.txt", "0 1.5 .5 .1 .1", "outside"),
        ("0.txt", "1 .5 .5 .2 .1", "marks 0, 1. Say which are cows"),
        ("0.txt", "0 .4 .4 .6 .4 .6 .5 .4 .5", "upright box among rotated"),
        ("lost.txt", "0 .5 .5 .2 .1", "no pictures are called lost"),
        ("0.xml", "<annotation><object>", r"0\.xml: no element found"),
        ("0.xml", "<annotation><size><width>192</width><height>320</height></size></annotation>", "EXIF"),
        ("all.json", '{"images": [', r"all\.json: Expecting"),
    ],
)
def test_a_bad_label_is_named(tmp_path, marked, name, content, message):
    (mark(tmp_path, "yolo", marked) / "labels" / name).write_text(content)
    with pytest.raises(CoatprintError, match=message):
        read_frames(tmp_path)


def test_coco_angles_are_never_guessed(tmp_path, marked):
    with pytest.raises(CoatprintError, match="Give --angles"):
        read_frames(mark(tmp_path, "coco", marked))
    content = json.loads((path := tmp_path / "labels" / "all.json").read_text())
    content["annotations"][3]["bbox"] = list(Torso(9, 9, 60, 30, 170))
    path.write_text(json.dumps(content))
    with pytest.raises(CoatprintError, match="annotation 3: give the angle in radians"):
        read_frames(tmp_path, "clockwise")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["day1/1/a.png", "day2/2/a.png", "day1/overview.png"], "overview.png is in no cow's folder"),
        (["2023Aug14/cam1/1/a.png", "2023Aug14/cam2/1/a.png"], "cam1 holds only folders"),
        (["images/1/a.png", "images/2/a.png", "docs/example.png"], "images holds only folders"),
    ],
)
def test_days_cameras_and_other_folders_are_not_taken_for_cows(tmp_path, names, message):
    with pytest.raises(CoatprintError, match=message):
        read_crops(lay_out(tmp_path, *names))


def test_a_phones_file_names_hold_no_camera(tmp_path):
    assert read_crops(lay_out(tmp_path, "a/20230814_101500.png", "b/20230814_101501.png")).cameras == [""]


def test_a_copy_of_a_test_picture_is_not_trained_on(tmp_path, crops):
    root = shutil.copytree(crops, tmp_path / "data")
    shutil.copy(root / DAYS[-1] / "001" / "00000_1.jpg", root / DAYS[0] / "001" / "copy.jpg")
    assert len(read_crops(root)) == len(read_crops(crops))


def test_the_mark_of_model_labels_holds_from_above_and_below(tmp_path, crops):
    (shutil.copytree(crops, tmp_path / "outer" / "data") / "MODEL-LABELLED.txt").touch()
    assert read_crops(tmp_path / "outer").model_labelled
    assert read_crops(tmp_path / "outer" / "data" / DAYS[0]).model_labelled


def in_splits(root, marked):
    for split, some in (("train", marked[:12]), ("val", marked[12:18]), ("test", marked[18:])):
        mark(root / split, "yolo", some)
    return root


def test_an_outer_folders_name_does_not_set_the_split(tmp_path, marked):
    in_splits(tmp_path / "training data", marked)
    assert [len(read_frames(tmp_path).split(each)) for each in (TRAIN, VAL, TEST)] == [12, 6, 6]


def test_yolos_lists_set_the_splits(tmp_path, marked):
    mark(tmp_path, "yolo", marked)
    for split, numbers in (("train", range(12)), ("val", range(12, 18)), ("test", range(18, 24))):
        (tmp_path / f"{split}.txt").write_text("".join(f"./images/{each}.jpg\n" for each in numbers))
    assert {frame.path.stem for frame in read_frames(tmp_path).split(TEST)} == set(map(str, range(18, 24)))


def test_a_label_lands_on_no_other_picture_and_on_none_twice(tmp_path, marked):
    root = in_splits(tmp_path, marked)
    shutil.copytree(root / "val" / "labels", root / "val" / "labels_old")
    with pytest.raises(CoatprintError, match="another file marks"):
        read_frames(root)
    shutil.rmtree(root / "val" / "labels_old")
    for split in ("train", "test"):
        (root / split / "images" / "0.jpg").unlink()
    with pytest.raises(CoatprintError, match="is of another split"):
        read_frames(root)


def test_a_class_is_named_or_numbered_and_a_typo_is_refused(tmp_path, marked):
    mark(tmp_path, "coco upright", marked)
    assert read_frames(tmp_path, classes=["1"]).digest() == read_frames(tmp_path, classes=["cow"]).digest()
    with pytest.raises(CoatprintError, match="no class heifers, only cow"):
        read_frames(tmp_path, classes=["cow", "heifers"])


@pytest.mark.parametrize("fault", [{"attributes": {"rotation": 60}}, {"bbox": None}])
def test_a_coco_box_that_cannot_be_trusted_is_named(tmp_path, marked, fault):
    content = json.loads((path := mark(tmp_path, "coco upright", marked) / "labels" / "all.json").read_text())
    content["annotations"][3] |= fault
    path.write_text(json.dumps(content))
    with pytest.raises(CoatprintError, match="annotation 3"):
        read_frames(tmp_path)
