"""Takes a change of models into a running box: prepared beside the cameras, switched between two frames."""

import logging
import queue
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait

import pydantic

from coatprint import state
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.herd import verdicts
from coatprint.models.changing import Change, Request, prepare, told
from coatprint.progress import checkpoint

log = logging.getLogger(__name__)


class Switchboard:
    def __init__(
        self,
        settings: Settings,
        database: sqlite3.Connection,
        use: Callable[[Change], Sequence[verdicts.Change]],
    ) -> None:
        """`use` takes up the new models, and returns what their audit has changed in the herd."""
        self._settings, self._database, self._use = settings, database, use
        self._ready: queue.SimpleQueue[tuple[Change, Future[str]]] = queue.SimpleQueue()

    def answer(self, message: bytes) -> str:
        """Prepare in the caller's thread, and wait for `switch`."""
        try:
            request = Request.model_validate_json(message)
        except pydantic.ValidationError:
            raise CoatprintError("The box does not know that request. Restart it after an upgrade.") from None
        with state.reading(self._settings.state) as snapshot:
            change = prepare(request, self._settings, snapshot)
        checkpoint.get()()
        switched: Future[str] = Future()
        self._ready.put((change, switched))
        while not wait([switched], timeout=0.25).done:
            try:
                checkpoint.get()()
            except CoatprintError:
                if switched.cancel():  # Otherwise the switch has begun.
                    raise
        return switched.result()

    def switch(self) -> None:
        """Call this often, from the thread that analyses frames."""
        if self._ready.empty():
            return
        change, switched = self._ready.get()
        if not switched.set_running_or_notify_cancel():
            return
        try:
            outcome = change.commit(self._database)
        except (CoatprintError, sqlite3.OperationalError) as error:
            switched.set_exception(CoatprintError(f"The switch failed ({error}), so the old models run on."))
            return
        except BaseException as error:
            switched.set_exception(error)
            raise
        try:
            changes = self._use(change)
            outcome = told(outcome, changes) if change.findings else outcome
        finally:
            switched.set_result(outcome)
        log.info("%s", outcome)
