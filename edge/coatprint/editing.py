"""How a command makes an edit: through the running box, or in its place."""

import functools
import sqlite3
import time
from collections.abc import Iterable

from coatprint import control
from coatprint.arrays import Floats, Image
from coatprint.config import Settings
from coatprint.herd.editor import Editor
from coatprint.herd.edits import Edit, EditRequest, Enrolling
from coatprint.herd.store import HerdStore
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.models.loading import Models, load_models
from coatprint.models.recomputing import Recomputation
from coatprint.models.shelf import active_in
from coatprint.opening import box_name, open_herd


class Edits:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @functools.cached_property
    def models(self) -> Models:
        """Only photos need them, and too few to be worth a GPU's start."""
        return load_models(
            self._settings.model_copy(update={"device": "cpu"}), active_in(self._settings.state)
        )

    def make(self, edit: Edit) -> str:
        control.say_if_new(self._settings.state)
        request = EditRequest(edit=edit).model_dump_json().encode()
        return control.ask(self._settings.state, request, lambda database: self._when_stopped(database, edit))

    def _embed(self, crops: Iterable[Image]) -> Floats:
        return self.models.embedder(crops)

    def _when_stopped(self, database: sqlite3.Connection, edit: Edit) -> str:
        store, settings = HerdStore(database), self._settings
        if isinstance(edit, Enrolling):
            dimensions = self.models.embedder.spec.dimensions
            if Recomputation(self.models.embedder).is_needed(database):
                open_herd(database, store, self.models, settings)
        else:
            dimensions = store.dimensions()
        reporter = Reporter(box_name(settings, database), Outbox(database), None, None, is_run=False)
        with database:
            done, changes = Editor(store, dimensions, self._embed, time.time()).apply(edit)
            reporter.record(time.time(), None, changes)
        return done
