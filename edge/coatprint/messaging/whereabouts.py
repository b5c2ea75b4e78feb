"""The retained topics that follow the record: where each cow was last seen, and each camera's last cow."""

from collections.abc import Callable
from typing import Any

from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Change, Corrected, Described, Merged, Sighted
from coatprint.messaging import events
from coatprint.messaging.home_assistant import Discovery
from coatprint.messaging.publisher import Publisher

Envelope = Callable[[float, str], dict[str, Any]]  # An event's common fields, from its time and camera.


class Whereabouts:
    def __init__(self, publisher: Publisher | None, discovery: Discovery | None, envelope: Envelope) -> None:
        self._publisher, self._discovery, self._envelope = publisher, discovery, envelope
        self._store: HerdStore | None = None
        self._last_seen: dict[str, Stay] = {}
        self._last_cows: dict[str, events.LastCow | None] = {}
        self._latest: dict[str, str] = {}  # Each camera's last sighting of this run.
        self._changed_cows: set[str] = set()
        self._changed_cameras: set[str] = set()

    def restore(self, store: HerdStore) -> None:
        before, self._store, self._last_seen = self._last_seen, store, store.last_stays()
        self._changed_cows |= {
            cow for cow in before | self._last_seen if before.get(cow) != self._last_seen.get(cow)
        }
        if not before:  # Also those that went while the box was stopped.
            self._changed_cows |= store.out_of_use()

    def add_camera(self, camera: str) -> None:
        if camera not in self._last_cows:
            self._last_cows[camera] = None
            self._send_last_cow(camera)

    def follow(self, change: Change) -> None:
        match change:
            case Described(cow, retired=retired):
                self._changed_cows.add(cow)
                self._changed_cameras |= {
                    name for name, last in self._last_cows.items() if last and last.cow == cow
                }
                if retired:
                    self._last_seen.pop(cow, None)
            case Sighted(stay, verdict):
                self._latest[stay.camera] = stay.id
                self._changed_cameras.add(stay.camera)
                self._saw(verdict.cow, stay)
            case Corrected(stay, cow):
                self._changed_cameras.add(stay.camera)
                self._unsee(stay)
                self._saw(cow, stay)
            case Merged(cow, into):
                self._changed_cows.add(cow)
                self._changed_cameras |= self._last_cows.keys()
                if last := self._last_seen.pop(cow, None):
                    self._saw(into, last)

    def send(self) -> None:
        if self._publisher:
            for cow in self._changed_cows:
                self._publisher.retain(events.last_seen_topic(cow), self._last_seen_payload(cow))
            if self._store and self._discovery:
                for topic, payload in self._discovery.news(self._store, self._changed_cows).items():
                    self._publisher.retain(topic, payload)
            for camera in self._changed_cameras & self._last_cows.keys():
                self._send_last_cow(camera)
        self._changed_cows.clear()
        self._changed_cameras.clear()

    def _send_last_cow(self, camera: str) -> None:
        store = self._store
        if not (self._publisher and store and (last := store.last_on(camera, self._latest.get(camera)))):
            return
        (stay, cow), before = last, self._last_cows[camera]
        event = events.LastCow(
            **self._envelope(stay.end + stay.skew, camera),
            camera=camera,
            sighting=stay.id,
            cow=cow,
            tag=cow and store.tag_of(cow),
            name=cow and store.name_of(cow),
        )
        if before is None or before.model_copy(update={"id": event.id}) != event:
            self._last_cows[camera] = event
            self._publisher.retain(event.topic, event.payload())

    def _saw(self, cow: str | None, stay: Stay) -> None:
        if cow and stay.end >= self._last_seen.get(cow, stay).end:
            self._last_seen[cow] = stay
            self._changed_cows.add(cow)

    def _unsee(self, stay: Stay) -> None:
        for cow in [cow for cow, last in self._last_seen.items() if last.id == stay.id]:
            del self._last_seen[cow]
            self._changed_cows.add(cow)
            if self._store and (before := next(self._store.stays(cow), None)):
                self._last_seen[cow] = before

    def _last_seen_payload(self, cow: str) -> str:
        if (stay := self._last_seen.get(cow)) is None:
            return ""
        return events.LastSeen(
            **self._envelope(stay.end + stay.skew, stay.camera), cow=cow, camera=stay.camera, sighting=stay.id
        ).payload()
