"""`coatprint-train bursts`: the paper's steps from camera traps' photos to a data set, without a person."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image

from coatprint.arrays import Image
from coatprint.conditions import shows_night
from coatprint.errors import CoatprintError
from coatprint.files import require_new_folder
from coatprint.frame import Still
from coatprint.pictures import read_picture
from coatprint.progress import with_progress
from coatprint_training import distributed
from coatprint_training.data import files
from coatprint_training.mfa.reading import rows_by_picture, sheets_in
from coatprint_training.mfa.writing import Crop, SetWriter
from coatprint_training.report import Report, strip

log = logging.getLogger(__name__)

# COCO knows few species and takes a stoat for a cat, so any animal will do.
ANIMALS = {"animal", "bear", "bird", "cat", "cow", "dog", "elephant", "giraffe", "horse", "sheep", "zebra"}
MIN_SCORE = 0.5
SHORT_SIDE = 800  # Of a photo, as the detector sees it.
SHEET_ANIMALS = 200

Box = tuple[int, int, int, int]  # left, top, right, bottom


def make_set(root: Path, out: Path, species: str, gap: float, detector: str) -> str:
    """Each folder of photos is a camera. Photos at most `gap` seconds apart show one animal."""
    require_new_folder(out)
    if not (paths := list(files.walk(root, files.PICTURES))):
        raise CoatprintError(f"{root} holds no pictures. Check the path.")
    files.inspect(paths, len(paths))
    rows, times = rows_by_picture(root, paths, sheets_in(root)), {path: _taken(path) for path in paths}
    files.refuse(
        [f"{path} has none." for path in paths if times[path] is None], "photos without an EXIF time"
    )
    photos = sorted((path.parent, times[path] or 0, path) for path in paths)
    find, writer, counts, animals = _finder(detector, species), SetWriter(out, species), Counter[str](), []
    burst, before, kept = 0, (root, -np.inf), []
    for camera, time, path in with_progress(photos, "Finding the animals"):
        burst += camera != before[0] or time - before[1] > gap
        before, picture, row = (camera, time), read_picture(str(path)), rows.get(path)
        boxes = find(picture)
        counts[("none", "one", "several")[min(len(boxes), 2)]] += 1
        burst += len(boxes) > 1  # Either of them may be the one who stays.
        if len(boxes) == 1:
            left, top, right, bottom = boxes[0]
            celsius, direction = (row.celsius, row.words.direction) if row else (None, None)
            animals.append((row and row.animal) or f"burst {burst}")
            crop = Crop(
                animals[-1], str(path), camera.resolve().name, celsius, shows_night(Still(picture)), direction
            )
            kept.append(path.relative_to(root))
            writer.add(picture[top:bottom, left:right], crop)
    written = writer.finish(
        "A detector cropped these animals, and their times gave their identities",
        lambda found: f"{detector} found {found} bursts with one animal in {root}, and it takes 4.",
    )
    sources = dict(zip(written, kept, strict=True))
    sheet = Report("Proposed identities")
    sheet.text("An animal who came twice has two ids. To join them, give her photos one id in the table.")
    for _, hers in itertools.islice(
        itertools.groupby(written, lambda path: path.name.split("_")[0]), SHEET_ANIMALS
    ):
        shown = list(hers)
        sheet.text(f"{shown[0].name}: {sources[shown[0]]} to {sources[shown[-1]]}")
        sheet.picture(strip(read_picture(str(each)) for each in shown[:: -(-len(shown) // 6)]))
    sheet.save(out / "contact-sheet.html")
    return (
        f"{counts['one']} crops of {len(set(animals))} model-labelled animals. "
        f"{counts['none']} photos show none and {counts['several']} show several. "
        f"Look over {out / 'contact-sheet.html'}. Next: coatprint-train mfa {out} --out RUN"
    )


def _taken(path: Path) -> float | None:
    with PIL.Image.open(path) as picture:
        exif = picture.getexif()
    tags = PIL.ExifTags.Base
    written = exif.get_ifd(PIL.ExifTags.IFD.Exif).get(tags.DateTimeOriginal) or exif.get(tags.DateTime)
    try:
        return (
            datetime.strptime(str(written)[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=timezone.utc).timestamp()
        )
    except ValueError:
        return None


def _finder(name: str, species: str) -> Callable[[Image], list[Box]]:
    import transformers  # Slow to import, and other commands do without.

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        detect: Any = transformers.pipeline("object-detection", name, device=distributed.device())
    except (OSError, ValueError):
        raise CoatprintError(
            f"Cannot load {name} as an object detector. Check that huggingface.co can be reached, "
            "or give --detector a folder."
        ) from None

    if getattr(detect.image_processor.size, "shortest_edge", None):
        detect.image_processor.size.shortest_edge = SHORT_SIDE

    def find(picture: Image) -> list[Box]:
        found = detect(PIL.Image.fromarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB)), threshold=MIN_SCORE)
        found = [each for each in found if each["label"].lower() in {*ANIMALS, species.lower()}]
        corners = np.array([list(each["box"].values()) for each in found], int).reshape(-1, 2, 2)
        corners = corners.clip(0, picture.shape[1::-1])
        boxes = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]]).tolist()
        # One animal may be found as a dog and as a cat.
        kept = cv2.dnn.NMSBoxes(boxes, [each["score"] for each in found], 0, 0.5)
        return [(x, y, x + w, y + h) for x, y, w, h in (boxes[each] for each in kept) if min(w, h) >= 8]

    return find
