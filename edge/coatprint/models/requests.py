"""How a command asks the box, running or stopped, for other models or an audit of its herd."""

import sqlite3
import time
from pathlib import Path

from coatprint import control, state
from coatprint.config import Settings
from coatprint.herd.store import HerdStore
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.messaging.outbox import Outbox
from coatprint.messaging.reporter import Reporter
from coatprint.models import shelf
from coatprint.models.changing import Request, prepare, told
from coatprint.opening import box_name, open_herd


def install(settings: Settings, folder: Path, force: bool = False) -> str:
    bundle = Bundle.open(folder)
    # Here first, so that a file which crashes its loader cannot take a running box with it.
    for spec in bundle.manifest.specs.values():
        Devices("cpu").load(bundle, spec)
    if bundle.manifest.embedder:
        bundle.strangers(bundle.manifest.embedder)
    source = "".join(each if each.isprintable() else "?" for each in folder.resolve().name)
    control.say_if_new(settings.state)
    with shelf.changing(settings.state):
        return _send(
            settings, Request(bundle=shelf.store(settings.state, bundle), source=source, force=force)
        )


def roll_back(settings: Settings) -> str:
    with state.reading(settings.state), shelf.changing(settings.state):  # A mistyped folder is not made.
        return _send(settings, Request())


def audit(settings: Settings) -> str:
    with state.reading(settings.state), shelf.changing(settings.state):
        return _send(settings, Request(audit=True))


def _send(settings: Settings, request: Request) -> str:
    def when_stopped(database: sqlite3.Connection) -> str:
        change = prepare(request, settings, database)
        outcome = change.commit(database)
        if change.findings is None:
            return outcome
        herd = open_herd(database, HerdStore(database), change.models, settings)
        reporter = Reporter(box_name(settings, database), Outbox(database), None, None, is_run=False)
        with database:
            reporter.record(time.time(), None, changes := herd.act_on(change.findings))
        return told(outcome, changes)

    return control.ask(settings.state, request.model_dump_json().encode(), when_stopped)
