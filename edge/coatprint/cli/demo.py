"""`coatprint demo`: three simulated cameras over two days, a broker, a subscriber and the page."""

import argparse
import functools
import itertools
import json
import logging
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import numpy as np
import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from coatprint.address import listen_at
from coatprint.box import run_box
from coatprint.config import DEFAULT_LISTEN, Http, Settings, host_and_port, load_settings
from coatprint.files import require_new_folder
from coatprint.frame import Frame
from coatprint.messaging.embedded import HOST, embedded_broker, free_port
from coatprint.simulation.cow import Cow, random_cow
from coatprint.simulation.lane import Lane, film
from coatprint.supervision import ProcessSupervisor, Supervisor
from coatprint.video.decoders import Decoders
from coatprint.video.decoding import ALL_FRAMES, Demand
from coatprint.video.recording import Recording
from coatprint.video.writing import write_recording

log = logging.getLogger(__name__)

# Each camera, and how many seconds after the first the herd reaches it.
CAMERAS = {
    "entry": (Lane(seed=1, herdsman=True), 0),
    "race": (Lane(seed=2, heading=172, tilt=0.12, halt=2), 8),
    "exit": (Lane(seed=3, heading=12, files=2, speed=0.7), 16),
}
WAIT_SECONDS = 10


class Rerun(Recording):
    """Plays in real time, again and again, like a camera."""

    def __init__(self, lap: float, *recording: Any) -> None:
        """All cameras have one `lap`, in seconds, so that they stay in step."""
        super().__init__(*recording)
        self.lap = lap

    def frames(self, decoders: Decoders, demand: Demand = ALL_FRAMES) -> Generator[Frame, None, None]:
        delay, started = CAMERAS[self.camera][1], time.monotonic()
        shown = 0.0
        for first in itertools.count(delay, self.lap):
            for frame in super().frames(decoders):
                # Until the herd comes, the empty lane of its first picture is held.
                while shown <= first + frame.time - self.start + 0.01:
                    time.sleep(max(0, started + shown - time.monotonic()))
                    yield replace(frame, time=self.start + shown)
                    shown += 1 / self.hz


class Subscriber:
    """An ordinary MQTT client. It knows only what is published."""

    def __init__(self, port: int) -> None:
        self.sightings: Counter[str] = Counter()
        self._enrolled_on: dict[str, str] = {}
        self._box_stopped, subscribed = threading.Event(), threading.Event()
        self._client = mqtt.Client(CallbackAPIVersion.VERSION2)
        self._client.on_subscribe = lambda *_: subscribed.set()
        self._client.on_message = lambda _client, _data, message: self._hear(json.loads(message.payload))
        self._client.connect(HOST, port)
        self._client.subscribe([("coatprint/+/camera/+/sighting", 1), ("coatprint/+/status", 1)])
        self._client.loop_start()
        subscribed.wait(WAIT_SECONDS)

    def wait_until_box_stops(self) -> None:
        self._box_stopped.wait(WAIT_SECONDS)
        self._box_stopped.clear()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _hear(self, event: dict[str, str]) -> None:
        if event["type"] == "status":
            if not event["online"]:
                self._box_stopped.set()
            return
        day, cow = event["time"][:10], event["cow"]
        if event["status"] == "known":
            again = self._enrolled_on.get(cow, day) < day
            kind, words = ("again", "seen again") if again else ("known", "known")
            words = f"{cow}  {words}, confidence {event['confidence']}"
        elif event["status"] == "new":
            self._enrolled_on[cow] = day
            kind, words = "new", f"{cow}  new cow"
        else:
            kind, words = "unknown", "unknown: not sure, so no name"
        self.sightings[kind] += 1
        print(f"{day} {event['time'][11:19]}  {event['camera']:<5}  {words}", flush=True)


def main(options: argparse.Namespace) -> None:
    stays = (options.http is not None or sys.stdout.isatty()) if options.stay is None else options.stay
    page = _page(options.http) if stays and options.http != "off" else None
    rng = np.random.default_rng(0)
    herd = [random_cow(rng, rng.uniform(0.15, 0.8)) for _ in range(options.cows)]
    today = datetime.now(timezone.utc).replace(hour=6, minute=0, second=0, microsecond=0)
    with ExitStack() as stack:
        folder = options.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        require_new_folder(folder)
        port = free_port()
        broker = stack.enter_context(embedded_broker(port))
        subscriber = Subscriber(port)
        stack.callback(subscriber.close)
        for day in (1, 2):
            log.info("Day %d: filming %d simulated cows, in a new order, on three cameras.", day, len(herd))
            start = today - timedelta(days=3 - day)
            cameras = _film_day(
                folder, day, start.timestamp(), [herd[index] for index in rng.permutation(len(herd))]
            )
            settings = {
                "box": "demo",
                "state": folder / "state",
                "models": options.models,
                "broker": broker,
                "cameras": cameras,
            }
            run_box(Settings.model_validate(settings), Supervisor())
            subscriber.wait_until_box_stops()
            if day == 1:
                first_day = subscriber.sightings.total()
        counts = subscriber.sightings
        print(
            f"{len(herd)} cows got {counts['new']} ids with no labels. "
            f"On day 2, {counts['again']} of {counts.total() - first_day} sightings had an id from day 1.",
            flush=True,
        )
        if page is None:
            log.info("With --stay, the herd walks on and the page shows it.")
            return
        subscriber.close()
        log.info("The herd now walks on in real time, for the page. Ctrl-C ends that.")
        lap = max(Recording(name, each["source"], 0, 5, 1).duration for name, each in cameras.items())
        showing = Settings.model_validate(settings | {"http": page})
        run_box(showing, ProcessSupervisor(), time.time(), player=functools.partial(Rerun, lap))


def _page(wanted: str | None) -> Http:
    """A real box on this machine may have the usual port."""
    if wanted is None:
        try:
            listen_at(*host_and_port(wanted := DEFAULT_LISTEN)).close()
        except OSError:
            wanted = f"{HOST}:{free_port()}"
    return load_settings(http=wanted).http


def _film_day(folder: Path, day: int, start: float, herd: list[Cow]) -> dict[str, dict[str, Path]]:
    def record(name: str) -> dict[str, Path]:
        lane, delay = CAMERAS[name]
        lane = replace(lane, infrared=day == 2 and name == "exit")
        path = folder / f"day{day}-{name}.mp4"
        frames = film(np.random.default_rng([day, lane.seed]), lane, herd)
        write_recording(path, (picture for picture, _ in frames), lane.fps, start + delay)
        return {"source": path}

    with ThreadPoolExecutor() as threads:
        return dict(zip(CAMERAS, threads.map(record, CAMERAS), strict=True))
