"""Words tracks and the herd's decisions as events, and hands them to the broker and the events file."""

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
from coatprint.messaging.whereabouts import Whereabouts
from coatprint.times import is_plausible
from coatprint.tracking.track import Track
from coatprint.video.health import Health

STANDING_SWEEPS = 10  # Between a standing cow's `identity` events. One who moves has one in each sweep.


@dataclass(frozen=True)
class _Told:
    sweep: int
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
        self._box, self._outbox, self._publisher, self._file = box, outbox, publisher, file
        self._guessed_clocks, self._is_run, self._clock = guessed_clocks, is_run, clock
        self._told: dict[str, _Told] = {}
        self._whereabouts = Whereabouts(publisher, discovery, self._envelope)
        self._written = outbox.delivered("file") if file else outbox.last_seq()

    @property
    def skew(self) -> float:
        return self._clock.skew if self._clock else 0.0

    def identities(
        self, sweep: int, time: float, tracks: Sequence[Track], verdicts: Sequence[Verdict]
    ) -> None:
        """Publish those that are due, a track that loses a name before one that gains it."""
        for track, verdict in sorted(
            zip(tracks, verdicts, strict=True), key=lambda pair: pair[1].cow is not None
        ):
            told = self._told.get(track.id)
            renamed = told is None or told.cow != verdict.cow
            sweeps = 1 if track.moving else STANDING_SWEEPS
            due = told is None or sweep // sweeps != told.sweep // sweeps
            due |= track.found_again == time  # A sleeping camera's next look may come too late.
            if (
                (renamed or due)
                if track.seen == time
                else (renamed and told is not None and told.cow is not None)
            ):
                self._told[track.id] = _Told(sweep, verdict.cow)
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
                case Sighted(stay, verdict):
                    assert track
                    event = self._sighting(stay, verdict, track, final)
                    self.sightings[stay.camera, verdict.status] += 1
                case Corrected(stay, cow, tag, by):
                    event = events.Correction(
                        **common, sighting=stay.id, track=stay.track, cow=cow, tag=tag, by=by
                    )
                case Merged(cow, into, by):
                    event = events.Merge(**common, cow=cow, into=into, by=by)
            self._outbox.append(event)
            self._whereabouts.follow(change)
        if self._is_run:
            self._outbox.mark_delivered("file", self._written if self._file else self._outbox.last_seq())

    def restore(self, store: HerdStore) -> None:
        """Publish where each cow was last seen, and from now on keep that right when a name is taken back."""
        self._whereabouts.restore(store)

    def send(self) -> None:
        """Pass on what has been committed. Call it outside a transaction, and commit after it."""
        self._whereabouts.send()
        if self._publisher:
            self._publisher.wake()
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
            self._whereabouts.add_camera(camera)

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
