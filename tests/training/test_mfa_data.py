"""Data for the adapter: MAAR, tables of metadata, a box's state, and camera traps' photos."""

import json
import shutil

import cv2
import numpy as np
import PIL.Image
import pytest
import skimage.data
from farms import train

from coatprint.conditions import Conditions
from coatprint.errors import CoatprintError
from coatprint.tracking.coat import Shot
from coatprint_training.mfa.reading import read_photos
from coatprint_training.mfa.words import Words
from coatprint_training.mfa.writing import write_stored_crops
from pasture import AXES, Farm

ROWS = [
    ("gallery/1_A_0.jpg", "17.5", "0", "2", Words("warm", "day", "left")),
    ("gallery/2_A_0.jpg", "-3", "1", "3", Words("freezing", "night", "right")),
    ("query/1_A_0.jpg", "", "1", "0", Words(None, "night", "front")),
    ("train/3_B-2_0.JPG", "28", "0", "", Words("hot", "day", None)),
]
CLEAN = "file,temperature,day_night,face_direction\n" + "".join(",".join(row[:4]) + "\n" for row in ROWS)


def lay_out(folder, names=tuple(row[0] for row in ROWS)):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            cv2.imencode(".jpg", np.full((20, 30, 3), 5 * number, np.uint8))[1].tobytes()
        )
    return folder


def words(root):
    return {"/".join(each.path.parts[-2:]): each.words for each in read_photos(root)}


def test_maar_is_read_as_published(tmp_path):
    keys = ("temperature", "day_night", "face_direction")
    for species, file in (("Pūkeko", "pukeko.json"), ("Stoat", "Stoat.json")):
        lay_out(tmp_path / species)
        images = [
            {
                "img_path": f"{species}\\" + name.replace("/", "\\"),
                "metadata": dict(zip(keys, values, strict=False)),
            }
            for name, *values, _ in ROWS
        ]
        images[0]["metadata"] |= {"temperature": 17.5, "day_night": 0, "humidity": 80}
        (tmp_path / file).write_text(json.dumps({"images": images}), encoding="utf-8-sig")
    assert read_photos(tmp_path).species == ["Pūkeko", "Stoat"]
    assert words(tmp_path) == words(tmp_path / "Stoat") == {row[0]: row[4] for row in ROWS}
    assert {(each.animal, each.split) for each in read_photos(tmp_path)} == {
        ("1", "gallery"),
        ("2", "gallery"),
        ("1", "query"),
        ("3", "train"),
    }


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t")
        .replace("/", "\\")
        .replace("file", "FileName")
        .replace("face_direction", "Angle"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("17.5", "17,5"),
        "Stoats of 2024\n\n"
        + CLEAN.upper().replace(",", " , ")
        + ",,,\n\n"
        + CLEAN.upper().replace(",", " , "),
        CLEAN.replace("temperature", "Temp (°C)")
        .replace("-3,1,3", "\u22123 °C,Night,3.0")
        .replace(",,1", ",N/A,1"),
        CLEAN.replace("temperature", "Temp (F)")
        .replace("17.5", "63.5")
        .replace("-3", "27")
        .replace("28", "90"),
        CLEAN.replace("day_night", "Time").replace(",0,", ",12:27:00,").replace(",1,", ",9:05 p.m.,"),
    ],
    ids=["excel", "tsv", "semicolons", "untidy", "units", "fahrenheit", "clock"],
)
def test_a_table_as_people_save_it_gives_the_same(tmp_path, saved):
    (lay_out(tmp_path) / "metadata.csv").write_bytes(saved.encode())
    assert words(tmp_path) == {row[0]: row[4] for row in ROWS}


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN + "query/9_A_0.jpg,1,0,0\n", r"line 6: 'query/9_A_0.jpg' is the name of no picture"),
        (CLEAN + "1_A_0.jpg,1,0,0\n", "line 6: .* several pictures"),
        (CLEAN.replace("17.5", "72"), "line 2: the temperature 72 is not within"),
        (CLEAN.replace("-3,1,3", "-3,1,4"), "line 3: the face direction '4' is none of"),
        (CLEAN.replace("-3,1", "-3,dusk"), "line 3: the day or night 'dusk'"),
        (CLEAN.replace("17.5", "17,5"), "line 2: it has more cells"),
        (CLEAN + "gallery/1_A_0.jpg,2,0,2\n", "line 6 contradicts .*line 2"),
        (CLEAN.replace("file", "name"), "no header"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, saved, message):
    (lay_out(tmp_path) / "metadata.csv").write_text(saved)
    with pytest.raises(CoatprintError, match=message):
        read_photos(tmp_path)


def test_loose_pictures_get_ids_from_the_table_and_a_split_that_ignores_them(tmp_path):
    lay_out(tmp_path, [f"IMG{n}.jpg" for n in range(40)])
    with pytest.raises(CoatprintError, match="Nothing says whose"):
        read_photos(tmp_path)
    digests = set()
    for prefix in (1, -1):
        rows = "".join(f"IMG{n}.jpg\t{prefix * (1 + n // 4)}\n" for n in range(40))
        (tmp_path / "ids.tsv").write_text(f"image\tID\n{rows}")
        digests.add((photos := read_photos(tmp_path)).digest())
    assert (len(digests), len(photos.of(photos.species, "train"))) == (1, 24)


def test_a_cameras_folder_is_no_animal_and_names_may_repeat(tmp_path):
    lay_out(tmp_path / "cameras", [f"cam{c}/{n}_cam{c}_0.jpg" for c in range(2) for n in range(4)])
    assert {each.animal for each in read_photos(tmp_path / "cameras")} == set("0123")
    lay_out(tmp_path / "animals", [f"{name}/0.jpg" for name in "abc"])
    (tmp_path / "animals" / "rows.csv").write_text("file,temp\nC:\\data\\b\\0.jpg,30\n")
    assert {each.animal for each in read_photos(tmp_path / "animals") if each.words.temperature} == {"b"}


def test_a_copy_of_a_query_is_in_no_other_split(tmp_path):
    for copy in ("train/4_A_0.jpg", "gallery/1_A_1.jpg"):
        shutil.copy(lay_out(tmp_path) / "query/1_A_0.jpg", tmp_path / copy)
    assert words(tmp_path).keys() == {row[0] for row in ROWS}


def test_a_boxs_crops_come_with_their_conditions_and_are_marked_as_its_own(database, tmp_path):
    farm, rng = Farm(database), np.random.default_rng(0)
    with pytest.raises(CoatprintError, match="0 named cows"):
        write_stored_crops(database, tmp_path / "set")
    for cow in [*range(5)] * 3:
        passage = farm.visit(AXES[cow])
        passage.coat.shots = [
            Shot(0, rng.integers(256, size=(24, 48, 3), dtype=np.uint8), AXES[cow], Conditions(7, True, 180))
            for _ in range(4)
        ]
        farm.end(passage)
    write_stored_crops(database, tmp_path / "set")
    photos = read_photos(tmp_path / "set")
    assert (len(photos), len(photos.by_animal()), photos.model_labelled) == (60, 5, True)
    assert {each.words for each in photos} == {Words("chilly", "night", "left")}
    assert len(photos.of(["Cow"], "query")) == 8  # A whole visit of each of two cows.


def test_camera_traps_photos_become_a_set(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("coatprint_training.mfa.bursts.SHORT_SIDE", 320)
    cat, rng = cv2.resize(skimage.data.chelsea(), (225, 150)), np.random.default_rng(0)
    times = {
        "CT_01": ["12:00:00", "12:00:04", "12:05:00", "12:05:02", "12:09:00"],
        "CT 02": ["12:09:01", "23:00:00"],
    }
    for camera, taken in times.items():
        (tmp_path / "photos" / camera).mkdir(parents=True)
        for time in taken:
            scene = rng.integers(100, 140, (240, 320, 3), np.uint8)
            if time != "12:05:02":
                scene[60:210, 40:265] = cat
            photo, exif = PIL.Image.fromarray(scene).convert("L" if time > "20" else "RGB"), PIL.Image.Exif()
            exif[PIL.ExifTags.Base.DateTime] = f"2026:08:14 {time}"
            photo.save(tmp_path / "photos" / camera / f"{time.replace(':', '')}.jpg", exif=exif)
    (tmp_path / "photos" / "log.csv").write_text("file,temperature\n230000.jpg,-2\n")
    train("bursts", tmp_path / "photos", "--species=Cat", "--out", tmp_path / "set")
    assert "6 crops of 5 model-labelled animals. 1 photos show none" in capsys.readouterr().out
    photos = read_photos(tmp_path / "set")
    found = {each.path.name: each.words for each in photos}
    stems = ["0_CT-02_0", "1_CT-02_0", "2_CT-01_0", "2_CT-01_1", "3_CT-01_0", "4_CT-01_0"]
    assert found.keys() == {f"{each}.jpg" for each in stems}
    assert (found["1_CT-02_0.jpg"], found["0_CT-02_0.jpg"]) == (
        Words("freezing", "night"),
        Words(None, "day"),
    )
    assert photos.model_labelled
    assert photos.picture(0).shape[:2] == pytest.approx(cat.shape[:2], rel=0.2)
