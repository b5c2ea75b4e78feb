"""Small simulated data sets, in the layouts that training reads."""

import itertools
import json
import math

import cv2
import numpy as np
import torch

from barnyard import DAY, DAY_1
from coatprint import state
from coatprint.config import Settings
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Passage
from coatprint.models import shelf
from coatprint.models.loading import load_models
from coatprint.simulation.cow import random_cow
from coatprint.simulation.portraits import Photographer
from coatprint.simulation.stills import random_scene
from coatprint.tracking.coat import Coat, Shot
from coatprint_training import cli

DAYS = ["2023Aug30", "2023Aug31", "2023Sep01", "2023Sep02"]
TINY = ("--backbone", "test_resnet", "--from-scratch")


def multicam(root, cows=6, cameras=("1", "2")):
    rng = np.random.default_rng(0)
    herd, photographer = [random_cow(rng, rng.uniform(0.3, 0.7)) for _ in range(cows)], Photographer(rng, 96)
    for day, (number, cow) in itertools.product(DAYS, enumerate(herd, 1)):
        (folder := root / day / f"{number:03}").mkdir(parents=True)
        for frame, crop in enumerate(photographer.crops([cow], 2 * len(cameras))):
            cv2.imwrite(str(folder / f"{frame:05}_{cameras[frame % len(cameras)]}.jpg"), crop)
    return root


def seen_by_a_box(folder, count):
    """The state of a box that has seen so many simulated cows pass two cameras on two days."""
    rng = np.random.default_rng(0)
    models, photographer = load_models(Settings(), shelf.Install()), Photographer(rng, 96)
    cows = [random_cow(rng, rng.uniform(0.3, 0.7)) for _ in range(count)]
    with state.writing(folder) as database, database:
        state.write_fact(database, "embedder", models.embedder.identity)
        herd = Herd(HerdStore(database), models.calibration, models.embedder.strangers, 1e9)
        passes = [
            (DAY_1 + day * DAY + 4 * place + 9 * camera, str(camera), cow)
            for day in range(2)
            for place, cow in enumerate(rng.permutation(count))
            for camera in range(2)
        ]
        for number, (time, camera, cow) in enumerate(sorted(passes)):
            (crop,) = photographer.crops([cows[cow]], 1)
            shot = Shot(
                time, cv2.copyMakeBorder(crop, 5, 5, 10, 10, cv2.BORDER_REPLICATE), models.embedder([crop])[0]
            )
            stay = Stay(f"s{number}", f"t{number}", camera, time, time + 5, time, f"{camera} {time // DAY}")
            herd.conclude(Passage(stay, Coat([shot] * 4), True), [], True)
        herd.catch_up(np.inf)
        database.execute("DELETE FROM crops WHERE rowid % 4")  # They are copies.
    return folder


def scenes(count=24):
    """Yield pictures of 320 x 192, and their torsos in pixels."""
    rng = np.random.default_rng(1)
    for _ in range(count):
        picture, torsos = random_scene(rng, (192, 320), 70)
        yield picture, [t.scaled(320) for t in torsos if 0 < t.x < 1 and 0 < t.y < 0.6]


def mark(root, form, marked):
    """Write pictures and their labels as one tool would."""
    (root / "images").mkdir(parents=True)
    (root / "labels").mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "Cow"}]}
    for index, (picture, torsos) in enumerate(marked):
        size = picture.shape[1::-1]
        cv2.imwrite(str(root / "images" / f"{index}.jpg"), picture)
        coco["images"].append(
            {"id": index, "file_name": f"images\\{index}.jpg", "width": size[0], "height": size[1]}
        )
        lines = []
        for torso in torsos:
            x, y, length, width, heading = torso
            corners, (cos, sin) = torso.corners(), torso.direction()
            low, sides = corners.min(axis=0), np.ptp(corners, axis=0)
            angle = math.radians(heading % 360) * (-1 if "counter" in form else 1)
            box = (
                [*low, *sides]
                if form == "coco upright"
                else [x - length / 2, y - width / 2, length, width, angle]
            )
            outline = {"segmentation": [corners.ravel().tolist()]} if "outlined" in form else {}
            coco["annotations"].append(
                {"image_id": index, "category_id": 1, "bbox": [*map(float, box)], **outline}
            )
            if form == "rolabelimg":  # Its angle is only an axis, and the head is a box of its own.
                nose = x + 0.55 * length * cos, y + 0.55 * length * sin
                lines.append(
                    f"<object><name>cow</name><robndbox><cx>{x}</cx><cy>{y}</cy><w>{width}</w><h>{length}</h>"
                    f"<angle>{(angle + math.pi / 2) % math.pi}</angle></robndbox></object>"
                    f"<object><name>head</name><bndbox><xmin>{nose[0] - 4}</xmin><xmax>{nose[0] + 4}</xmax>"
                    f"<ymin>{nose[1] - 4}</ymin><ymax>{nose[1] + 4}</ymax></bndbox></object>"
                )
            else:
                points = corners if form == "yolo-obb" else np.array([(x, y), sides])
                lines.append(" ".join(map(str, [0, *(points / size).ravel()])))
        if form == "rolabelimg":
            (root / "labels" / f"{index}.xml").write_text(f"<annotation>{''.join(lines)}</annotation>")
        elif form.startswith("yolo") and lines:
            (root / "labels" / f"{index}.txt").write_text("\n".join(lines))
    if form.startswith("coco"):
        (root / "labels" / "all.json").write_text(json.dumps(coco))
    return root


def train(*arguments):
    """Run `coatprint-train` in this process, which saves importing torch each time."""
    assert cli.main(list(map(str, arguments))) == 0


def refusal(capsys, *arguments):
    """Return the line with which `coatprint-train` refuses."""
    assert cli.main(list(map(str, arguments))) == 1
    return capsys.readouterr().err.splitlines()[-1]


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def in_this_process(examples, **_):
    """Takes the place of the data loader's workers, which take seconds to start."""
    rng = np.random.default_rng([*examples.seed, examples.first_step])
    batches = examples.generate(rng, itertools.count(examples.first_step))
    return ([torch.from_numpy(each) for each in batch] for batch in batches)
