"""`coatprint-train label`: pictures and videos in, a model-labelled data set for a detector out."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coatprint import clips
from coatprint.arrays import Image
from coatprint.errors import CoatprintError
from coatprint.files import require_new_folder, write_atomically
from coatprint.pictures import as_jpeg
from coatprint.progress import with_progress
from coatprint.video.decoders import Decoders
from coatprint.video.recording import Recording
from coatprint_training.data import files
from coatprint_training.data.frames import Label
from coatprint_training.detector.evaluation import BLUE, YELLOW, draw
from coatprint_training.report import Report
from coatprint_training.teacher.labelling import Labeller

log = logging.getLogger(__name__)

SHEET_PICTURES = 60


@dataclass(frozen=True)
class Labelled:
    name: str
    picture: Image
    labels: list[Label]
    torso_length: tuple[float, float]


def label_files(
    paths: Sequence[Path], out: Path, torso_length: tuple[float, float], every: float, backbone: str | None
) -> str:
    require_new_folder(out)
    pictures = [path for path in paths if path.suffix.lower() in files.PICTURES]
    files.inspect(pictures, len(pictures))
    videos = {
        path: Recording(path.stem, path, 0, 1 / clips.SPACING, torso_length[0])
        for path in set(paths) - set(pictures)
    }
    labeller, sheet = Labeller(backbone), Report("Model-labelled frames")
    sheet.text("Cows are blue, with a line to the head where it is known. Yellow boxes are left open.")

    def labelled() -> Iterator[Labelled]:
        for number, path in enumerate(with_progress(paths, "The teacher is labelling")):
            name = f"images/{number:06}-{_plain(path.stem)}"
            if path not in videos:
                yield Labelled(name, *labeller.still(path, torso_length), torso_length)
                continue
            for clip in _clips(videos[path], every, torso_length):
                for (time, picture), labels in zip(clip, labeller.clip(clip, torso_length), strict=True):
                    yield Labelled(f"{name}-{round(1000 * time):08}", picture, labels, torso_length)

    def shown() -> Iterator[Labelled]:
        for index, each in enumerate(labelled()):
            if index % (1 + index // SHEET_PICTURES) ** 2 == 0:  # Ever fewer, so that the sheet stays small.
                sheet.picture(_drawn(each))
            yield each

    counts = write_labels(shown(), out)
    sheet.save(out / "contact-sheet.html")
    return (
        "{cows} model-labelled cows in {pictures} pictures, {headed} of them with a heading; "
        "{open} doubtful finds are left open. ".format(**counts)
        + f"Look over {out / 'contact-sheet.html'}. Next: coatprint-train detector {out} --out RUN"
    )


def _plain(stem: str) -> str:
    return re.sub(r"[^\w-]", "_", stem[:40])


def _drawn(labelled: Labelled) -> Image:
    picture = labelled.picture.copy()
    for torso, kind in labelled.labels:
        draw(picture, torso, kind == "headed", YELLOW if kind == "ignored" else BLUE)
    return picture


def _clips(
    recording: Recording, every: float, torso_length: tuple[float, float]
) -> Iterator[list[tuple[float, Image]]]:
    """Yield a few frames every so many seconds."""
    begins, clip = 0.0, []
    try:
        with closing(recording.frames(Decoders("software"))) as frames:
            for frame in frames:
                if frame.time >= begins:
                    clip.append((frame.time, frame.bgr(clips.kept_size(frame.size, torso_length))))
                if len(clip) == clips.FRAMES:
                    yield clip
                    begins, clip = clip[0][0] + every, []
    except CoatprintError as error:  # It must not cost the hours that other files have taken.
        log.warning("%s", error)
    if not begins:
        log.warning("%s has no second of video, so nothing of it is labelled.", recording.path)


def write_labels(labelled: Iterable[Labelled], out: Path) -> dict[str, int]:
    """Write pictures and rotated COCO, and return how many there are of each kind of label."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    files.mark_model_labelled(out, "coatprint's teacher found these cows")
    for each in labelled:
        height, width = each.picture.shape[:2]
        write_atomically(out / f"{each.name}.jpg", as_jpeg(each.picture))
        images.append(
            {
                "id": len(images),
                "file_name": f"{each.name}.jpg",
                "width": width,
                "height": height,
                "torso_length": each.torso_length,
            }
        )
        for torso, kind in each.labels:
            if 0 <= torso.x <= 1 and 0 <= torso.y <= height / width:
                x, y, length, breadth, heading = torso.scaled(width)
                box = [x - length / 2, y - breadth / 2, length, breadth, math.radians(heading % 360)]
                annotation = {"id": len(annotations), "image_id": len(images) - 1, "category_id": 1}
                flags = {"iscrowd": int(kind == "ignored"), "head_known": kind == "headed"}
                annotations.append(annotation | {"bbox": [round(value, 3) for value in box]} | flags)
    content = {
        "info": {"description": "Model-labelled by coatprint's teacher.", "angles": "clockwise"},
        "categories": [{"id": 1, "name": "cow"}],
        "images": images,
        "annotations": annotations,
    }
    write_atomically(out / "labels.json", json.dumps(content).encode())
    return {
        "pictures": len(images),
        "cows": sum(not each["iscrowd"] for each in annotations),
        "headed": sum(each["head_known"] for each in annotations),
        "open": sum(each["iscrowd"] for each in annotations),
    }
