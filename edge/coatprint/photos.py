"""Turns a person's photos of cows into the crops that they are enrolled with."""

import logging
import re
from pathlib import Path

import cv2

from coatprint.arrays import Image, spread_over
from coatprint.errors import CoatprintError
from coatprint.frame import Still
from coatprint.herd.gallery import MAX_LOOKS
from coatprint.inference.detector import Detector
from coatprint.pictures import as_jpeg, read_picture
from coatprint.sizing import find_at_any_size
from coatprint.tracking.coat import MARGIN, MAX_CROP_PIXELS
from coatprint.tracking.crops import MIN_TORSO_PIXELS, with_margin
from coatprint.tracking.geometry import in_view, resize

log = logging.getLogger(__name__)

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
MIN_IN_VIEW, MIN_HEAD_CERTAINTY = 0.9, 0.7


def folders_of_cows(folder: Path) -> dict[Path, list[Path]]:
    """Return the folder with its photos, or else each folder in it with theirs."""

    def visible(parent: Path) -> list[Path]:
        return sorted(each for each in parent.iterdir() if not each.name.startswith((".", "__MACOSX")))

    def photos(parent: Path) -> list[Path]:
        return [each for each in visible(parent) if each.suffix.lower() in SUFFIXES]

    cows = {each: found for each in visible(folder) if each.is_dir() and (found := photos(each))}
    if cows and photos(folder):
        raise CoatprintError(f"{folder} holds both photos and folders of them. Give each cow one folder.")
    if not (cows or photos(folder)):
        raise CoatprintError(f"{folder} holds no photo. Give JPEG or PNG files; HEIC cannot be read.")
    return cows or {folder: photos(folder)}


def as_written_on(folder: Path) -> dict[str, str]:
    """A long number is an ear tag. A short one is what the farm calls her, and a reader never reports it."""
    name = folder.resolve().name
    return {"tag" if re.fullmatch(r"[A-Za-z]{0,3}(?:[ .-]?\d){8,}", name) else "name": name}


def crops_of(
    paths: list[Path], detector: Detector | None, torso_length: tuple[float, float] | None
) -> list[bytes]:
    """Without a detector the photos are torsos already. Those that are used are spread over the folder."""
    crops: list[bytes] = []
    spread = spread_over(len(paths), MAX_LOOKS)
    for index in dict.fromkeys([*spread, *range(len(paths))]):
        try:
            image = read_picture(str(paths[index]))
            crops.append(as_jpeg(_cut(image, detector, torso_length) if detector else _framed(image)))
        except CoatprintError as error:
            log.warning("Left out %s. %s", paths[index], error)
        if len(crops) == MAX_LOOKS:
            break
    return crops


def _framed(torso: Image) -> Image:
    height, width = torso.shape[:2]
    if width <= height:
        raise CoatprintError("It is not longer than it is high. Turn her head to the right.")
    factor = min(1, MAX_CROP_PIXELS / MARGIN / width)
    torso = resize(torso, (round(width * factor), max(1, round(height * factor))))
    down, across = (round(side * (MARGIN - 1) / 2) for side in torso.shape[:2])
    return cv2.copyMakeBorder(torso, down, down, across, across, cv2.BORDER_REPLICATE)


def _cut(image: Image, detector: Detector, torso_length: tuple[float, float] | None) -> Image:
    still, (height, width) = Still(image), image.shape[:2]
    if torso_length:
        found = detector.sure(still, torso_length)
    else:
        (found,) = find_at_any_size(detector, [still])[1]
    if len(found) > 1:
        raise CoatprintError(f"It shows {len(found)} cows, and cannot say which is meant.")
    if not found or in_view(found[0].torso, height / width) < MIN_IN_VIEW:
        raise CoatprintError("It shows no whole cow from above. For cut-out torsos, give --crops.")
    if found[0].head_certainty < MIN_HEAD_CERTAINTY or found[0].torso.length * width < MIN_TORSO_PIXELS:
        raise CoatprintError("She is too small in it, or it is unclear which end is her head.")
    return with_margin(still, found[0].torso)
