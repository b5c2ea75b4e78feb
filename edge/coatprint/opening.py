"""What a run opens, and other commands need too: the decoders, the herd and the box's name."""

import logging
import secrets
import sqlite3
from contextlib import suppress

from coatprint import state
from coatprint.config import Settings
from coatprint.herd.herd import Herd
from coatprint.herd.store import HerdStore
from coatprint.models.loading import Models
from coatprint.models.recomputing import Recomputation
from coatprint.video.decoders import Decoders

log = logging.getLogger(__name__)

LAST_NAME = "name of the last run"


def open_decoders(settings: Settings) -> Decoders:
    """Call this before loading models; see `Nvdec`. Whoever asks for the CPU wants the GPU left alone."""
    return Decoders(
        "software" if (settings.decoder, settings.device) == ("auto", "cpu") else settings.decoder
    )


def open_herd(database: sqlite3.Connection, store: HerdStore, models: Models, settings: Settings) -> Herd:
    recomputation = Recomputation(models.embedder)
    with database:
        if recomputation.is_needed(database) and store.crop_bytes:
            log.info("The embedder has changed; recomputing the gallery from its crops.")
        recomputation.commit(database)
        herd = Herd(store, models.calibration, models.embedder.strangers, settings.crop_megabytes * 1e6)
        herd.register.keep_to_budget()
    return herd


def box_name(settings: Settings, database: sqlite3.Connection) -> str:
    """For events that are made while it is stopped. Its last run may have had the name from a flag."""
    return state.read_fact(database, LAST_NAME) or name_of_this_run(settings, database)


def name_of_this_run(settings: Settings, database: sqlite3.Connection) -> str:
    name = settings.box or state.settled_fact(database, "box", f"box-{secrets.token_hex(4)}")
    if name != state.read_fact(database, LAST_NAME):
        with suppress(sqlite3.OperationalError), database:  # A full disk must not stop the start.
            state.write_fact(database, LAST_NAME, name)
    return name
