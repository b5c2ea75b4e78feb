"""`/metrics` for Prometheus, and `/healthz`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from flask import Blueprint, Response
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coatprint import state
from coatprint.choices import CameraState
from coatprint.config import Settings
from coatprint.herd.browsing import Json
from coatprint.herd.store import HerdStore
from coatprint.web.hosts import Host, Running

STUCK_SECONDS = 30.0
_TEXT = "text/plain; version=0.0.4; charset=utf-8"

Values = Mapping[Any, float]  # By the values of the labels.


def monitoring(settings: Settings, host: Host) -> Blueprint:
    routes, registry = Blueprint("monitoring", __name__), CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Metrics(settings, host.running))

    @routes.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=_TEXT)

    @routes.get("/healthz")
    def healthz() -> tuple[Json, int]:
        """It needs no login, so it names nothing. A camera's fault is not the box's."""
        if (box := host.running) is None:
            return {"ok": False, "problem": "No box runs in this process."}, 503
        storage, online = box.status().storage, [each["online"] for each in box.cameras()]
        problem = None
        if time.monotonic() - box.progressed > STUCK_SECONDS:
            problem = "The analysis is stuck."
        elif storage and storage.state == "failing":
            problem = "The disk takes no writes."
        health = {
            "ok": not problem,
            "problem": problem,
            "cameras": len(online),
            "cameras_online": sum(online),
        }
        return health, 503 if problem else 200

    return routes


@dataclass(eq=False)
class _Metrics(Collector):
    settings: Settings
    box: Running | None

    def collect(self) -> Iterator[Metric]:
        with state.reading(self.settings.state) as database:
            yield _gauge("cows", "Ids in the herd", "", {(): HerdStore(database).count_cows(retired=False)})
        if self.box:
            yield from _of_the_box(self.box)
            yield from _of_cameras(self.box)


def _of_the_box(box: Running) -> Iterator[Metric]:
    status = box.status()
    assert status.storage
    yield _gauge("info", "What runs", "box release", {(status.box, status.release): 1})
    yield _gauge("clock_ok", "Whether the clock is set", "", {(): status.clock_ok})
    yield _gauge("disk_free_bytes", "On the state's disk", "", {(): status.storage.free_megabytes * 1e6})
    yield _gauge("storage_failing", "Whether writes fail", "", {(): status.storage.state == "failing"})
    yield _counter(
        "lost", "What was given up", "kind", {(kind,): count for kind, count in status.storage.lost}
    )
    checks = {(outcome,): count for outcome, count in status.tag_checks.items()}
    yield _gauge("tag_checks", "The cameras' names at recent reads of bound tags", "outcome", checks)
    stages = {(stage,): seconds for stage, seconds in dict(box.pipeline.stopwatch.seconds).items()}
    yield _counter("stage_seconds", "Time in each stage of the analysis", "stage", stages)
    if status.last_backup:
        yield _gauge("last_backup_timestamp_seconds", "The last backup", "", {(): status.last_backup})
    if publisher := box.publisher:
        unsent = max(0, status.storage.last_seq - publisher.acknowledged)
        yield _gauge("broker_connected", "Whether the broker is connected", "", {(): publisher.is_connected})
        yield _gauge("unsent_events", "Events that the broker has not taken", "", {(): unsent})


def _of_cameras(box: Running) -> Iterator[Metric]:
    cameras = {each["camera"]: each for each in box.cameras()}
    online, skipped = (
        {(name,): each[key] for name, each in cameras.items()} for key in ("online", "skipped_frames")
    )
    states = {(name, s): each["state"] == s for name, each in cameras.items() for s in get_args(CameraState)}
    frames = {(name,): last for name in cameras if (last := box.last_frame(name))}
    sightings = {
        (name, status): box.reporter.sightings[name, status]
        for name in cameras
        for status in ("known", "new", "unknown")
    }
    yield _gauge("camera_online", "Whether frames come", "camera", online)
    yield _gauge("camera_state", "1 for the state that it is in", "camera state", states)
    yield _gauge("camera_last_frame_timestamp_seconds", "Its last frame", "camera", frames)
    yield _counter("camera_skipped_frames", "Frames that were due and not analysed", "camera", skipped)
    yield _counter("sightings", "Sightings, as they were first published", "camera status", sightings)


def _gauge(name: str, meaning: str, labels: str, values: Values) -> Metric:
    return _filled(GaugeMetricFamily(f"coatprint_{name}", meaning, labels=labels.split()), values)


def _counter(name: str, meaning: str, labels: str, values: Values) -> Metric:
    return _filled(CounterMetricFamily(f"coatprint_{name}", meaning, labels=labels.split()), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
    for labels, value in values.items():
        family.add_metric(labels, float(value))
    return family
