"""Reads COCO, roLabelImg and YOLO labels, upright or rotated. docs/training.md describes each."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any, Literal
from xml.etree import ElementTree

import cv2
import numpy as np

from coatprint.arrays import Floats
from coatprint.config import far_and_near
from coatprint.errors import CoatprintError
from coatprint.tracking.geometry import Torso, covered
from coatprint_training.data import files
from coatprint_training.data.files import PICTURES, tidy
from coatprint_training.data.frames import BadLabel, FrameSet, Kind, Marked

log = logging.getLogger(__name__)

Angles = Literal["clockwise", "counter-clockwise"]
_NOT_NUMBERS = (KeyError, IndexError, TypeError, ValueError, AttributeError)


def read_frames(root: Path, angles: Angles | None = None, classes: Sequence[str] = ()) -> FrameSet:
    """Index a data set, and check every picture and label in it."""
    paths = list(files.walk(root, PICTURES))
    if not paths:
        raise CoatprintError(f"{root} holds no pictures. Check the path.")
    frames = [
        Marked(path, (width, height), digest, files.split_named(path.relative_to(root).parts[:-1]))
        for path, (width, height, digest) in zip(
            paths, files.inspect(paths, len(paths)).tolist(), strict=True
        )
    ]
    reader = _Reader(root, frames, angles, {each.strip().lower() for each in classes})
    for suffix, read in ((".json", reader.coco), (".xml", reader.rolabelimg), (".txt", reader.yolo)):
        for path in files.walk(root, (suffix,)):
            read(path)
        if reader.labelled or reader.faults:
            break
    files.refuse(reader.faults, "bad labels")
    if not reader.labelled:
        raise CoatprintError(f"{root} holds no COCO, roLabelImg or YOLO labels for its pictures.")
    if unknown := reader.classes - reader.matched_classes:
        raise CoatprintError(
            f"{root} marks no class {min(unknown)}, only {', '.join(sorted(reader.seen_classes))}."
        )
    if not classes and len(reader.seen_classes) > 1:
        raise CoatprintError(
            f"{root} marks {', '.join(sorted(reader.seen_classes))}. Say which are cows with --class."
        )
    # Only YOLO leaves out the file of a picture without cows. Elsewhere nobody has looked at it yet.
    if suffix != ".txt" and len(reader.labelled) < len(frames):
        log.info("%d pictures have no labels, and are left out.", len(frames) - len(reader.labelled))
        frames = [frame for frame in frames if frame.path in reader.labelled]
    return FrameSet.of(frames, root)


@dataclass
class _Reader:
    root: Path
    frames: list[Marked]
    angles: Angles | None
    classes: set[str]

    def __post_init__(self) -> None:
        self.faults: list[str] = []
        self.labelled: set[Path] = set()
        self.seen_classes: set[str] = set()
        self.matched_classes: set[str] = set()
        self._by_stem = defaultdict(list)
        for frame in self.frames:
            self._by_stem[tidy(frame.path.stem).lower()].append(frame)

    def _frame(self, near: Path, stem: str) -> Marked:
        """Take a label's picture: of several with its name, the one whose path is most like `near`."""
        frame = self._find(near, stem)
        named = {files.split_named(each.relative_to(self.root).parts[:-1]) for each in (near, frame.path)}
        if len(named - {None}) > 1:
            raise BadLabel(f"its picture is missing, and {frame.path} is of another split")
        if frame.path in self.labelled:
            raise BadLabel(f"another file marks {frame.path} too")
        self.labelled.add(frame.path)
        return frame

    def _find(self, near: Path, stem: str) -> Marked:
        words, split = set(near.parts), files.split_named(near.relative_to(self.root).parts)
        ranked = defaultdict(list)
        for frame in self._by_stem[tidy(stem).lower()]:
            ranked[frame.split == split, len(words.intersection(frame.path.parts))].append(frame)
        if len(best := ranked[max(ranked)] if ranked else []) != 1:
            raise BadLabel(f"{len(best) or 'no'} pictures are called {stem}")
        return best[0]

    def _is_cow(self, name: object, number: object = None) -> bool:
        self.seen_classes.add(name := str(name).strip().lower())
        self.matched_classes |= (matched := self.classes & {name, str(number)})
        return not self.classes or bool(matched)

    @contextmanager
    def _at(self, place: str) -> Iterator[None]:
        try:
            yield
        except (BadLabel, ElementTree.ParseError, json.JSONDecodeError, UnicodeError) as error:
            self.faults.append(f"{place}: {error}.")
        except _NOT_NUMBERS:
            self.faults.append(f"{place}: a value is missing or is no number.")

    def yolo(self, path: Path) -> None:
        if files.is_split(path.stem) and path.stem.lower() not in self._by_stem:
            self._split_list(path)
            return
        if tidy(path.stem).lower() not in self._by_stem and "labels" not in path.relative_to(self.root).parts:
            return  # Notes.
        if path.name.lower() == "classes.txt":
            return
        with self._at(str(path)):
            frame = self._frame(path, path.stem)
            for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
                with self._at(f"{path}, line {number}"):
                    if (words := line.split()) and self._is_cow(int(float(words[0]))):
                        _add_yolo(frame, np.array(words[1:], float))

    def _split_list(self, path: Path) -> None:
        with self._at(str(path)):
            for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
                with self._at(f"{path}, line {number}"):
                    if (name := PureWindowsPath(line.strip())).name:
                        near = path.parent.joinpath(*name.parts[bool(name.anchor) :])
                        self._find(near, name.stem).split = files.split_named([path.stem])

    def rolabelimg(self, path: Path) -> None:
        with self._at(str(path)):
            annotation = ElementTree.parse(path).getroot()
            if annotation.tag != "annotation":
                return
            frame, torsos, heads = self._frame(path, path.stem), [], []
            _check_size(frame, annotation.findtext("size/width"), annotation.findtext("size/height"))
            for thing in annotation.iter("object"):
                name = thing.findtext("name", "")
                if "head" in name.lower() and name.strip().lower() not in self.classes:
                    heads.append(_voc_box(thing)[0])
                elif self._is_cow(name):
                    torsos.append(_voc_box(thing))
            for torso, is_rotated in torsos:
                if is_rotated and (headed := _towards_head(torso, heads)):
                    frame.add(headed, "headed")
                else:
                    frame.add(torso, "rotated" if is_rotated else "upright")

    def coco(self, path: Path) -> None:
        with self._at(str(path)):
            content = json.loads(path.read_bytes())
            if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
                return
            names = {each["id"]: each["name"] for each in content.get("categories", ())}
            frames: dict[Any, Marked | None] = {}
            split = files.split_named(path.relative_to(self.root).parts)
            for image in content["images"]:
                frames[image["id"]] = None
                with self._at(f"{path}, image {image['id']}"):
                    name = PureWindowsPath(image["file_name"])  # This reads both kinds of slash.
                    frame = self._frame(path.joinpath(*name.parts[bool(name.anchor) :]), name.stem)
                    _check_size(frame, image.get("width"), image.get("height"))
                    if "torso_length" in image:
                        frame.torso_length = far_and_near(image["torso_length"])
                    frames[image["id"]], frame.split = frame, frame.split if split is None else split
            turn = self._coco_turn(path, content["annotations"], content.get("info"))
            for index, each in enumerate(content["annotations"]):
                with self._at(f"{path}, annotation {each.get('id', index)}"):
                    if each["image_id"] not in frames:
                        raise BadLabel(f"no image has the id {each['image_id']}")
                    if (each.get("attributes") or {}).get("rotation"):
                        raise BadLabel("its rotation is outside its bbox; export the labels as YOLO-OBB")
                    category = each.get("category_id")
                    if (marked := frames[each["image_id"]]) and self._is_cow(
                        names.get(category, category), category
                    ):
                        marked.add(_coco_box(each["bbox"], turn), _coco_kind(each))

    def _coco_turn(self, path: Path, annotations: list[Any], info: Any) -> int:
        """Return 1 if the angles run clockwise, and else -1. Outlines tell which, if there are any."""
        rotated = [each for each in annotations if _is_rotated(each)]
        angles = self.angles or (isinstance(info, dict) and info.get("angles"))
        if angles or not rotated:
            return -1 if angles == "counter-clockwise" else 1
        fits = {1: 0.0, -1: 0.0}
        for each in [each for each in rotated if isinstance(each.get("segmentation"), list)][:500]:
            if len(outline := np.array(each["segmentation"][:1], np.float32).reshape(-1, 2)) >= 4:
                for turn in fits:
                    fits[turn] += covered(_coco_box(each["bbox"], turn), _around(outline))
        if abs(fits[1] - fits[-1]) <= 0.02 * max(fits.values()):
            raise CoatprintError(
                f"{path} does not show which way its angles run. Give --angles counter-clockwise for "
                "MultiCamCows2024, or --angles clockwise for Cows2021."
            )
        return max(fits, key=lambda turn: fits[turn])


def _is_rotated(annotation: dict[str, Any]) -> bool:
    """A bad box is not, so that it is left for the check that names it."""
    box = annotation.get("bbox")
    return isinstance(box, list) and len(box) == 5 and all(isinstance(each, int | float) for each in box)


def _check_size(frame: Marked, width: Any, height: Any) -> None:
    if width and height and (size := (round(float(width)), round(float(height)))) not in (frame.size, (0, 0)):
        raise BadLabel(
            "it was marked at {}x{}, but upright the picture is {}x{}".format(*size, *frame.size)
            + ("; its EXIF rotation was ignored" if size == frame.size[::-1] else "")
        )


def _add_yolo(frame: Marked, values: Any) -> None:
    if len(values) not in (4, 8):
        raise BadLabel("give a class and four numbers, or a class and four corners")
    if np.abs(values - 0.5).max() > 1.5:
        raise BadLabel("give shares of the picture from 0 to 1, not pixels")
    points = values.reshape(-1, 2) * frame.size
    if len(values) == 4:
        frame.add(Torso._make([*points.ravel().tolist(), 0]), "upright")
    else:
        frame.add(_around(points), "rotated")


def _around(points: Floats) -> Torso:
    (x, y), (length, width), angle = cv2.minAreaRect(points.astype(np.float32))
    return Torso(x, y, length, width, angle)


def _coco_box(box: Sequence[float], turn: int) -> Torso:
    left, top, width, height, angle = map(float, (*box, 0)[:5] if len(box) == 4 else box)
    if abs(angle) > 2 * math.pi + 0.1:
        raise BadLabel("give the angle in radians, not degrees")
    return Torso(left + width / 2, top + height / 2, width, height, turn * math.degrees(angle))


def _coco_kind(annotation: dict[str, Any]) -> Kind:
    if annotation.get("iscrowd"):
        return "ignored"
    if len(annotation["bbox"]) == 4:
        return "upright"
    return "headed" if annotation.get("head_known", True) else "rotated"


def _voc_box(thing: ElementTree.Element) -> tuple[Torso, bool]:
    if (box := thing.find("robndbox")) is not None:
        x, y, width, height, angle = (float(box.findtext(key, "")) for key in ("cx", "cy", "w", "h", "angle"))
        return Torso(x, y, width, height, math.degrees(angle)), True
    left, top, right, bottom = (
        float(thing.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")
    )
    return Torso((left + right) / 2, (top + bottom) / 2, right - left, bottom - top, 0), False


def _towards_head(torso: Torso, heads: Sequence[Torso]) -> Torso | None:
    """Turn a torso to the one end that has a head at it. Nose to tail, both may have."""
    if torso.width > torso.length:
        torso = Torso(torso.x, torso.y, torso.width, torso.length, torso.heading + 90)
    gaps = []
    for way in (torso, torso.reversed()):
        cos, sin = way.direction()
        end = way._replace(x=way.x + cos * way.length / 2, y=way.y + sin * way.length / 2)
        gaps.append(min((end.distance(head) / way.length for head in heads), default=math.inf))
    if min(gaps) > 0.5 or abs(gaps[0] - gaps[1]) < 0.1:
        return None
    return torso if gaps[0] < gaps[1] else torso.reversed()
