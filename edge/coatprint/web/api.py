"""The JSON API. docs/page.md is the contract."""

import io
import itertools
import json
import sqlite3
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from threading import Lock, Thread
from typing import Annotated, Any, TypeVar
from urllib.parse import urlencode

import pydantic
from flask import Blueprint, Response, request
from pydantic import BeforeValidator, Field
from werkzeug.exceptions import NotFound, ServiceUnavailable, UnsupportedMediaType

from coatprint import placements, state
from coatprint.choices import RecordedType
from coatprint.config import Settings
from coatprint.drawing import drawn
from coatprint.errors import CoatprintError
from coatprint.herd import review
from coatprint.herd.browsing import Browser, Json, Order, Show
from coatprint.herd.editor import find_cow
from coatprint.herd.edits import SmallEdit
from coatprint.herd.listing import write_herd
from coatprint.herd.store import HerdStore
from coatprint.messaging.history import Filter, select
from coatprint.messaging.outbox import STREAM
from coatprint.models.shelf import models_in_use
from coatprint.pictures import as_jpeg
from coatprint.placements import Placement
from coatprint.schema import Strict, explain
from coatprint.times import parse_time
from coatprint.web.hosts import Host, Running

MAX_PAGE = 1000
DOUBTS_SECONDS = 30.0  # For this long the same doubts are asked about,
DOUBTS_PATIENCE = 0.1  # and a request waits this long for new ones.


def _moment(text: str) -> float:
    try:
        return parse_time(text)
    except ValueError:
        raise ValueError("write it like 2026-08-14T12:00:00Z, and a + as %2B") from None


Model = TypeVar("Model")
Count = Annotated[int, Field(ge=0, lt=2**63)]
Moment = Annotated[float, BeforeValidator(_moment), Field(ge=0, lt=2**37)]
_EDIT = pydantic.TypeAdapter[SmallEdit](Annotated[SmallEdit, Field(discriminator="action")])


class _Paged(Strict):
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)


class _Cows(_Paged):
    search: str = Field(default="", max_length=200)
    show: Show = "herd"
    order: Order = "name"
    offset: Count = 0


class _History(_Paged):
    cow: str | None = None
    camera: str | None = None
    since: Moment | None = None
    until: Moment | None = None


class _Sightings(_History):
    before: Annotated[tuple[float, Count], BeforeValidator(lambda text: text.split("_"))] | None = None


class _Events(_History):
    after: Count = 0
    type: RecordedType | None = None


class _Picture(Strict):
    width: int = Field(default=960, ge=64, le=3840)


class _Review(Strict):
    limit: int = Field(default=10, ge=1, le=review.MAX_QUESTIONS)


class _Quality(Strict):
    days: int = Field(default=14, ge=1, le=90)


@contextmanager
def _explained(*known_keys: str) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        raise CoatprintError(explain(error, known_keys)) from None


def _query(model: type[Model]) -> Model:
    with _explained(*getattr(model, "model_fields", ())):
        return pydantic.TypeAdapter(model).validate_python(request.args.to_dict())


def _body(adapter: pydantic.TypeAdapter[Model]) -> Model:
    if request.mimetype != "application/json":  # No form on another site can send that.
        raise UnsupportedMediaType("Send JSON, with Content-Type: application/json.")
    with _explained():
        return adapter.validate_json(request.get_data())


def _next(**changes: Any) -> str:
    return f"{request.path}?{urlencode(request.args.to_dict() | changes)}"


class _Doubts:
    """They take seconds to find in a large herd, so a thread does that while somebody asks."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, Lock()
        self._search: Future[list[review.Doubt]] | None = None
        self._found: list[review.Doubt] = []
        self._due = 0.0

    def get(self) -> tuple[list[review.Doubt], bool]:
        """Return the latest, and whether newer ones are on their way."""
        with self._lock:
            if self._search is None and time.monotonic() >= self._due:
                self._search = Future()
                Thread(target=self._find, args=(self._search,), name="review", daemon=True).start()
            if (search := self._search) and wait([search], DOUBTS_PATIENCE).done:
                self._search = None
                self._found = search.result()
            return self._found, self._search is not None

    def _find(self, search: Future[list[review.Doubt]]) -> None:
        try:
            with state.reading(self._settings.state) as database:
                doubts = review.find_doubts(database)
            self._due = time.monotonic() + DOUBTS_SECONDS
            search.set_result(doubts)
        except Exception as error:  # noqa: BLE001  The request that collects it raises it.
            search.set_exception(error)


def api(settings: Settings, host: Host) -> Blueprint:
    routes, doubts = Blueprint("api", __name__), _Doubts(settings)

    @contextmanager
    def snapshot() -> Iterator[sqlite3.Connection]:
        with state.reading(settings.state) as database:
            database.execute("BEGIN")
            yield database

    def found(database: sqlite3.Connection, cow: str) -> str:
        try:
            return find_cow(HerdStore(database), cow)
        except CoatprintError as error:
            raise NotFound(str(error)) from None

    def box_with(camera: str) -> Running:
        if not (host.running and camera in host.running.placed.cameras):
            raise NotFound("No such camera is running. /api/cameras lists them.")
        return host.running

    def placed(camera: Json, database: sqlite3.Connection) -> Json:
        placement = placements.stored(database, camera["camera"])
        return camera | {"drawn": [key for key, value in placement if value is not None]}

    @routes.get("/status")
    def status() -> Json:
        with snapshot() as database:
            return {
                "box": host.running and json.loads(host.running.status().payload()),
                "last_edit": Browser(database).last_edit(),
            }

    @routes.get("/cameras")
    def cameras() -> Json:
        with snapshot() as database:
            return {
                "cameras": [placed(each, database) for each in host.running.cameras()] if host.running else []
            }

    @routes.get("/cameras/<camera>/picture.jpg")
    def live_picture(camera: str) -> Response:
        width = _query(_Picture).width
        if (seen := box_with(camera).look(camera)) is None:
            raise ServiceUnavailable("The camera sends no picture now.")
        return Response(as_jpeg(drawn(*seen, width)), mimetype="image/jpeg")

    @routes.patch("/cameras/<camera>")
    def place(camera: str) -> Json:
        (box := box_with(camera)).place(camera, _body(pydantic.TypeAdapter(Placement)))
        with snapshot() as database:
            return placed(box.camera(camera), database)

    @routes.get("/cows")
    def cows() -> Json:
        wanted = _query(_Cows)
        with snapshot() as database:
            browser, end = Browser(database), wanted.offset + wanted.limit
            entries = browser.cows(wanted.search, wanted.show, wanted.order)
            return {
                "cows": list(browser.described(entries[wanted.offset : end])),
                "total": len(entries),
                "next": _next(offset=end) if end < len(entries) else None,
            }

    @routes.get("/cows.csv")
    def herd_list() -> Response:
        with snapshot() as database:
            write_herd(database, text := io.StringIO())
        headers = {"Content-Disposition": "attachment; filename=herd.csv"}
        return Response(text.getvalue().encode("utf-8-sig"), mimetype="text/csv", headers=headers)

    @routes.get("/cows/<path:given>")
    def cow(given: str) -> Json:
        with snapshot() as database:
            return Browser(database).cow(found(database, given))

    @routes.get("/sightings")
    def sightings() -> Json:
        wanted = _query(_Sightings)
        with snapshot() as database:
            wanted.cow = wanted.cow and found(database, wanted.cow)
            page, cursor = Browser(database).sightings(**dict(wanted))
        return {"sightings": page, "next": cursor and _next(before="{!r}_{}".format(*cursor))}

    @routes.get("/events")
    def events() -> Json:
        wanted = _query(_Events)
        with snapshot() as database:
            cow, types = wanted.cow and found(database, wanted.cow), wanted.type and [wanted.type]
            rows = select(
                database, Filter(wanted.after, types, cow, wanted.camera, wanted.since, wanted.until)
            )
            page = [json.loads(payload) for payload, _ in itertools.islice(rows, wanted.limit + 1)]
            return {
                "events": page[: wanted.limit],
                "stream": state.read_fact(database, STREAM),
                "next": _next(after=page[-2]["seq"]) if len(page) > wanted.limit else None,
            }

    @routes.get("/pictures/<int(max=9223372036854775807):look>.jpg")
    def stored_picture(look: int) -> Response:
        with snapshot() as database:
            if (jpeg := Browser(database).picture(look)) is None:
                raise NotFound("That picture is no longer stored.")
        return Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=600"})

    @routes.get("/review")
    def questions() -> Json:
        limit, (latest, is_searching) = _query(_Review).limit, doubts.get()
        with snapshot() as database:
            page = list(itertools.islice(review.questions(database, latest), limit))
        return {"questions": page, "searching": is_searching}

    @routes.post("/edits")
    def edit() -> Json:
        return {"done": host.edit(_body(_EDIT))}

    @routes.get("/quality")
    def quality() -> Json:
        with snapshot() as database:
            return Browser(database).quality(_query(_Quality).days) | {
                "models": models_in_use(database, settings.state, settings.models)
            }

    return routes
