"""Keeps the state inside its budgets and above the floor of free disk, and counts what that costs."""

import logging
import math
import sqlite3
import time

from coatprint import state
from coatprint.clips import FRAMES, ClipKeeper
from coatprint.config import Settings
from coatprint.herd.herd import Herd
from coatprint.messaging.events import Losses, StorageStatus
from coatprint.messaging.outbox import Outbox
from coatprint.reserve import RESERVE_BYTES, Reserve

log = logging.getLogger(__name__)

STEP_BYTES = 1_000_000  # Deleted at a time, so that no frame waits long.
LEAST_HISTORY = 32_000_000  # So much is kept against the floor, and given up only on a full disk.
TIDY_SECONDS, RETRY_SECONDS = 2.0, 10.0
QUIET_SECONDS = 300.0  # Refilling the reserve takes seconds on an SD card, so it waits for an empty lane.
_LOST, _TRIMMED, _DROPPED = "lost", "history trimmed until", "outbox dropped until"


class Storage:
    """Only the thread that analyses frames may call it. Any may read its `status`."""

    def __init__(self, settings: Settings, herd: Herd, clips: ClipKeeper, is_live: bool) -> None:
        """Live cameras cannot be run again, so they get a reserve, and go on when a write fails."""
        store = herd.store
        self._settings, self._store, self._herd, self._clips = settings, store, herd, clips
        self._database, self._outbox = store.database, Outbox(store.database)
        self._reserve, self._wanted = Reserve(store.database, settings.state), RESERVE_BYTES * is_live
        self._floor = settings.free_megabytes * 1e6
        self._lost = Losses.model_validate_json(state.read_fact(self._database, _LOST) or "{}")
        self._saved_losses = self._lost.model_copy()
        self._due = self._failed_at = self._busy_at = -math.inf
        self._fault: str | None = None
        self.is_live, self._is_low = is_live, False
        self._acknowledged = 0
        self.take_stock()

    @property
    def is_resting(self) -> bool:
        """A write has just failed, so what can wait should."""
        return time.monotonic() - self._failed_at < RETRY_SECONDS

    def failed(self, error: sqlite3.OperationalError, sightings: int = 0) -> None:
        """Take note of a write that was rolled back."""
        if not self.is_live or state.is_damage(error):
            raise error
        if self._fault is None:
            log.error("Cannot write to %s (%s). Cows are still named live.", self._settings.state, error)
        self._fault, self._failed_at = str(error), time.monotonic()
        self._lost.sightings += sightings
        self.take_stock()

    def prepare(self) -> None:
        """Do at the start what would hold up the cameras later."""
        try:
            with self._database:
                self._database.execute("DELETE FROM reserve")  # Left by a kill.
            if self.is_live:
                self._reserve.stretch_log()
            while self._step():
                pass
            self._save_losses()
        except sqlite3.OperationalError as error:
            self.failed(error)
        self.take_stock()

    def tidy(self, acknowledged: int) -> None:
        """Call this often, outside a transaction, with the last `seq` that the broker has taken."""
        self._acknowledged = acknowledged
        if time.monotonic() < self._due or self.is_resting:
            return
        if self._outbox.last_seq() > self.status.last_seq:
            self._busy_at = time.monotonic()
        try:
            self._due = time.monotonic() + (0 if self._step() else TIDY_SECONDS)
            self._save_losses()
        except sqlite3.OperationalError as error:
            self._store.count_crop_bytes()
            self.failed(error)
        self.take_stock()

    def _step(self) -> bool:
        """Do the most pressing thing, and tell whether there was any."""
        reserve, settings = self._reserve, self._settings
        surplus = reserve.size - self._wanted
        headroom = reserve.free_disk - self._floor
        # Giving up pictures lifts the disk just over the floor, and that is no reason to say all is well.
        if (is_low := headroom < self._wanted + RESERVE_BYTES * self._is_low) != self._is_low:
            self._is_low = is_low
            self._say_how_full()
        self._clips.has_room = not (is_low or self._fault)
        is_quiet = time.monotonic() - self._busy_at >= QUIET_SECONDS
        too_much = STEP_BYTES if headroom < 0 or not self.is_live else RESERVE_BYTES
        return (
            (surplus > too_much and reserve.shrink(min(surplus, 2 * STEP_BYTES)))
            or self._trim_history(settings.history_megabytes * 1e6)
            or self._drop_unsent(settings.outbox_megabytes * 1e6)
            or (headroom + surplus < 0 and self._give_up_pictures())
            or (reserve.size < self._wanted / 2 and (is_low or is_quiet) and self._refill(-surplus, headroom))
        )

    def _refill(self, missing: int, headroom: float) -> bool:
        """Under the floor the record lives on its own oldest pages, and the unsent events go last of all."""
        return (
            (headroom > missing and self._reserve.grow(missing))
            or self._trim_history(LEAST_HISTORY)
            or self._reserve.grow(missing)
            or (
                self._reserve.size < 2 * STEP_BYTES
                and (
                    self._reserve.grow(4 * STEP_BYTES)
                    or self._trim_history(0)
                    or self._drop_unsent(STEP_BYTES)
                )
            )
        )

    def _give_up_pictures(self) -> bool:
        enough, frames, looks = self._reserve.size + STEP_BYTES, 0, 0
        with self._database:
            while self._reserve.size < enough and self._clips.give_up_clip():
                frames += FRAMES
            while self._reserve.size < enough and self._herd.give_up_crops():
                looks += 1
        self._lost.frames += frames
        self._lost.crops += looks
        return bool(frames or looks)

    def _sent(self) -> int:
        return self._outbox.delivered("broker")

    def _trim_history(self, budget: float) -> bool:
        count = self._delete(_TRIMMED, 0, self._sent(), budget)
        self._lost.history += count or 0
        return count is not None

    def _drop_unsent(self, budget: float) -> bool:
        sent = max(self._sent(), self._acknowledged)
        count = self._delete(_DROPPED, sent + 1, self._outbox.last_seq(), budget)
        if count and not self._lost.unsent:
            log.warning(
                "There is no room for more unsent events, so the oldest are dropped. Check the broker."
            )
        self._lost.unsent += count or 0
        return count is not None

    def _delete(self, fact: str, first: int, last: int, budget: float) -> int | None:
        """Return how many events were deleted, or None if these are within the budget."""
        first = max(first, self._until(fact))
        if (excess := self._outbox.bytes_between(first, last) - budget) <= 0:
            return None
        with self._database:
            deleted = self._outbox.delete(first, last, round(min(STEP_BYTES, max(excess, budget / 20))))
            if deleted.sightings:
                self._store.forget_sightings(
                    deleted.sightings[0] if fact == _DROPPED else None, deleted.sightings[-1]
                )
            state.write_fact(self._database, fact, deleted.until)
        return deleted.events

    def _until(self, fact: str) -> int:
        return int(state.read_fact(self._database, fact) or 0)

    def _save_losses(self) -> None:
        """After a fault this is also the test of whether writing works again."""
        if self._fault or self._lost != self._saved_losses:
            with self._database:
                state.write_fact(self._database, _LOST, self._lost.model_dump_json())
            self._saved_losses = self._lost.model_copy()
            if self._fault:
                log.info("Writing to %s works again.", self._settings.state)
            self._fault = None

    def _say_how_full(self) -> None:
        if self._is_low:
            log.warning(
                "The disk of %s is down to %g MB free, so pictures and then old events are given up.",
                self._settings.state,
                self._settings.free_megabytes,
            )
        else:
            log.info("The disk of %s has room again.", self._settings.state)

    def take_stock(self) -> None:
        self.status = StorageStatus(
            state="failing" if self._fault else "low" if self._is_low else "ok",
            detail=self._fault or "",
            free_megabytes=round(self._reserve.free_disk / 1e6),
            first_seq=max(1, self._until(_TRIMMED), self._until(_DROPPED)),
            last_seq=self._outbox.last_seq(),
            lost=self._lost.model_copy(),
        )
