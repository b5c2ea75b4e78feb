"""Words tracks and the herd's decisions as events, and hands them to the broker and the events file."""

import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from coatprint.clock import Clock
from coatprint.herd.store import HerdStore, Stay
from coatprint.herd.verdicts import Change, Corrected, Described, Merged, Sighted, Verdict
from coatprint.messaging import events
from coatprint.messaging.events_file import EventsFile
from coatprint.messaging.home_assistant import Discovery
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.publisher import Publisher
from coatprint.times import is_plausible
from coatprint.tracking.track import Track
from coatprint.video.health import Health

MOVING_INTERVAL, STANDING_INTERVAL = 0.5, 5.0  # Seconds between a track's `identity` events.


@dataclass(frozen=True)
class _Told:
    time: float
    cow: str | None


class Reporter:
    def __init__(
        self,
        box: str,
        outbox: Outbox,
        publisher: Publisher | None,
        file: EventsFile | None,
        guessed_clocks: Collection[str] = (),
        is_run: bool = True,
        clock: Clock | None = None,
        discovery: Discovery | None = None,
    ) -> None:
        """`guessed_clocks` are the cameras whose recordings do not say when they were made.

        What is recorded outside a run is kept for the next run's events file. Only live times have a `clock`.
        """
        self.sightings: Counter[tuple[str, str]] = Counter()  # by camera and status
        self.cameras: dict[str, events.CameraStatus] = {}
        self._discovery, self._has_news = discovery, True
        self._last_cows: dict[str, events.LastCow] = {}
        self._latest: dict[str, str] = {}  # Each camera's last sighting of this run.
        self._box, self._outbox, self._publisher, self._file = box, outbox, publisher, file
        self._guessed_clocks, self._is_run, self._clock = guessed_clocks, is_run, clock
        self._told: dict[str, _Told] = {}
        self._store: HerdStore | None = None
        self._last_seen: dict[str, Stay] = {}
        self._changed_cows: set[str] = set()
        self._written = outbox.delivered("file") if file else outbox.last_seq()

    @property
    def skew(self) -> float:
        return self._clock.skew if self._clock else 0.0

    def identities(self, time: float, tracks: Sequence[Track], verdicts: Sequence[Verdict]) -> None:
        """Publish those that are due, a track that loses a name before one that gains it."""
        for track, verdict in sorted(
            zip(tracks, verdicts, strict=True), key=lambda pair: pair[1].cow is not None
        ):
            told = self._told.get(track.id)
            renamed = told is None or told.cow != verdict.cow
            interval = MOVING_INTERVAL if track.moving else STANDING_INTERVAL
            # Fixed slots keep the rate exact, whatever the frame rate.
            due = told is None or math.floor(time / interval) != math.floor(told.time / interval)
            due |= track.found_again == time  # A sleeping camera's next look may come too late.
            if (
                (renamed or due)
                if track.seen == time
                else (renamed and told is not None and told.cow is not None)
            ):
                self._told[track.id] = _Told(time, verdict.cow)
                self._identity(track, verdict, ended=False)

    def ended(self, track: Track, verdict: Verdict) -> None:
        self._told.pop(track.id, None)
        self._identity(track, verdict, ended=True)

    def record(
        self,
        time: float,
        camera: str | None,
        changes: Sequence[Change],
        track: Track | None = None,
        final: bool = True,
    ) -> None:
        """Put changes into the outbox, in the caller's transaction. A sighting needs its `track`."""
        common = self._envelope(time + self.skew, camera)
        for change in changes:
            event: events.Recorded
            match change:
                case Described(cow, tag, name, retired):
                    event = events.Cow(**common, cow=cow, tag=tag, name=name, retired=retired)
                    self._changed_cows.add(cow)
                    if retired:
                        self._last_seen.pop(cow, None)
                case Sighted(stay, verdict):
                    assert track
                    event = self._sighting(stay, verdict, track, final)
                    self.sightings[stay.camera, verdict.status] += 1
                    self._latest[stay.camera] = stay.id
                    self._saw(verdict.cow, stay)
                case Corrected(stay, cow, tag, by):
                    event = events.Correction(
                        **common, sighting=stay.id, track=stay.track, cow=cow, tag=tag, by=by
                    )
                    self._unsee(stay)
                    self._saw(cow, stay)
                case Merged(cow, into, by):
                    event = events.Merge(**common, cow=cow, into=into, by=by)
                    if last := self._last_seen.pop(cow, None):
                        self._saw(into, last)
                    self._changed_cows.add(cow)
            self._outbox.append(event)
            self._has_news = True
        if self._is_run:
            self._outbox.mark_delivered("file", self._written if self._file else self._outbox.last_seq())

    def restore(self, store: HerdStore) -> None:
        """Publish where each cow was last seen, and from now on keep that right when a name is taken back."""
        before, self._store, self._last_seen = self._last_seen, store, store.last_stays()
        self._changed_cows |= {
            cow for cow in before | self._last_seen if before.get(cow) != self._last_seen.get(cow)
        }
        self._changed_cows |= (
            set() if before else store.out_of_use()
        )  # Also those that went while it was stopped.

    def send(self) -> None:
        """Pass on what has been committed. Call it outside a transaction, and commit after it."""
        if self._publisher:
            for cow in self._changed_cows:
                self._publisher.retain(events.last_seen_topic(cow), self._last_seen_payload(cow))
            if self._store and self._discovery:
                for topic, payload in self._discovery.news(self._store, self._changed_cows).items():
                    self._publisher.retain(topic, payload)
            for camera in self.cameras if self._has_news else ():
                self._send_last_cow(camera)
            self._publisher.wake()
        self._changed_cows.clear()
        self._has_news = False
        if self._file:
            before = self._written
            for seq, _, payload in self._outbox.after(before):
                if not self._file.write(payload):
                    break
                self._written = seq
            if self._written > before:
                self._file.sync()
                self._outbox.mark_delivered("file", self._written)

    def announce(self) -> None:
        """Say that the box's status has changed."""
        if self._publisher:
            self._publisher.announce()

    def camera_status(
        self, camera: str, health: Health, last_frame: float | None = None, skipped_frames: int = 0
    ) -> None:
        is_first = camera not in self.cameras
        self.cameras[camera] = status = events.CameraStatus(
            **self._envelope(time.time()),
            camera=camera,
            online=health.has_frames,
            state=health.state,
            detail=health.detail,
            last_frame=None if last_frame is None else last_frame + self.skew,
            skipped_frames=skipped_frames,
        )
        if self._publisher:
            self._publisher.retain(status.topic, status.payload())
            if is_first:
                self._send_last_cow(camera)

    def _send_last_cow(self, camera: str) -> None:
        store = self._store
        if not (self._publisher and store and (last := store.last_on(camera, self._latest.get(camera)))):
            return
        (stay, cow), before = last, self._last_cows.get(camera)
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

    def _envelope(self, time: float, camera: str | None = None) -> dict[str, Any]:
        return {
            "box": self._box,
            "time": time,
            "clock_ok": is_plausible(time) and camera not in self._guessed_clocks,
        }

    def _identity(self, track: Track, verdict: Verdict, ended: bool) -> None:
        if not (self._publisher or self._file):
            return
        event = events.Identity(
            **self._envelope(track.seen + self.skew, track.camera),
            camera=track.camera,
            track=track.id,
            cow=verdict.cow,
            tag=verdict.tag,
            name=verdict.name,
            confidence=verdict.confidence,
            torso=track.torso.published(track.aspect),
            ended=ended,
        )
        payload = event.payload()
        if self._publisher:
            self._publisher.publish_live(event.topic, payload)
        if self._file:
            self._file.write(payload)

    def _sighting(self, stay: Stay, verdict: Verdict, track: Track, final: bool) -> events.Sighting:
        return events.Sighting(
            **self._envelope(stay.end + stay.skew, stay.camera),
            id=stay.id,
            camera=stay.camera,
            track=stay.track,
            start=stay.start + stay.skew,
            end=stay.end + stay.skew,
            final=final,
            status=verdict.status,
            cow=verdict.cow,
            tag=verdict.tag,
            name=verdict.name,
            confidence=verdict.confidence,
            path=[
                [round(time - stay.start, 3), *torso.published(track.aspect)]
                for time, torso in track.whole_path()
            ],
        )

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
