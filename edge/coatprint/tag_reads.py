"""Reads of ear tags, from `input/tag` or a CSV file, on their way to the cameras' tracks."""

import heapq
import logging
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated

import pydantic
from pydantic import AfterValidator

from coatprint.errors import CoatprintError
from coatprint.schema import Strict, WrittenTime, explain
from coatprint.tables import Layout, read_table

log = logging.getLogger(__name__)

MAX_WAITING = 1000  # Live reads for one camera.
COLUMNS = ("time", "camera", "tag")
LAYOUT = Layout({each: each for each in COLUMNS}, COLUMNS, ",".join(COLUMNS))
REPEAT_SECONDS = 3.0  # A reader fires again and again while a cow stands in it.


def _tag(text: str) -> str:
    tag = "".join(text.split()).removeprefix("'").upper()
    if re.fullmatch(r"\d+([.,]\d+)?E\+\d+|\d+[.,]0+|\d{1,3}(,\d{3})+|\d{1,3}(\.\d{3}){2,}", tag):
        raise ValueError("a spreadsheet has turned it into a number. Export the tags again, as text")
    if not re.fullmatch(r"[A-Z0-9][A-Z0-9._-]{0,63}", tag):
        raise ValueError("give up to 64 letters, digits, dots, _ and -")
    if _is_no_read(tag):
        raise ValueError("it stands for no read, since it has no digit but 0")
    return tag


def _is_no_read(text: str) -> bool:
    """Readers write NOREAD, N/A or zeros for a cow that they missed. Such a tag would join all of them."""
    return not any(each.isdigit() and each != "0" for each in text)


Tag = Annotated[str, AfterValidator(_tag)]


class TagRead(Strict):
    """An ear tag was read under a camera."""

    time: WrittenTime
    camera: Annotated[str, AfterValidator(str.strip)]
    tag: Tag


class TagReads:
    """Holds each read until its camera has been analysed up to its time. Any thread may add one."""

    def __init__(self, cameras: Collection[str]) -> None:
        self._cameras = {name.lower(): name for name in cameras} | {name: name for name in cameras}
        self._waiting: dict[str, list[tuple[float, str]]] = defaultdict(list)
        self._latest: dict[str, dict[str, float]] = defaultdict(dict)
        self._lock = threading.Lock()
        self.were_used = False

    def _camera(self, read: TagRead) -> str | None:
        return self._cameras.get(read.camera, self._cameras.get(read.camera.lower()))

    def receive(self, payload: bytes) -> None:
        """Take a message, or raise ValueError with what is wrong."""
        try:
            read = TagRead.model_validate_json(payload)
        except pydantic.ValidationError as error:
            raise ValueError(explain(error, COLUMNS)) from None
        if (camera := self._camera(read)) is None:
            raise ValueError("This box has no such camera.")
        with self._lock:
            heapq.heappush(waiting := self._waiting[camera], (read.time, read.tag))
            if len(waiting) > MAX_WAITING:  # Those from a clock that is far ahead go first.
                waiting.sort()
                waiting.pop()
                raise ValueError("Too many reads are waiting. Check the reader's clock, and the camera.")

    def load(self, path: Path) -> None:
        elsewhere = set()
        for read in _read_file(path):
            if camera := self._camera(read):
                heapq.heappush(self._waiting[camera], (read.time, read.tag))
            else:
                elsewhere.add(read.camera)
        if elsewhere:
            log.warning("%s has reads for %r, which is no camera of this run.", path, min(elsewhere))

    def due(self, camera: str, time: float) -> list[tuple[float, str]]:
        """Return the times and tags up to this time, but for repeats."""
        waiting, due = self._waiting[camera], []
        with self._lock:
            while waiting and waiting[0][0] <= time:
                when, tag = heapq.heappop(waiting)
                recent = {
                    key: at for key, at in self._latest[camera].items() if abs(when - at) < REPEAT_SECONDS
                }
                due += [] if tag in recent else [(when, tag)]
                self._latest[camera] = recent | {tag: when}
        return due


def _read_file(path: Path) -> Iterator[TagRead]:
    for line, cells in read_table(path, LAYOUT):
        if not ("tag" in cells and _is_no_read(cells["tag"])):  # A reader may log a pass without a read.
            try:
                yield TagRead.model_validate(cells)
            except pydantic.ValidationError as error:
                raise CoatprintError(f"{path}, line {line}: {explain(error)}") from None
