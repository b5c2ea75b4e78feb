"""Installs and rollbacks. The long part only reads, so cameras run on; the switch is one transaction."""

import logging
import sqlite3
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.herd.store import HerdStore
from coatprint.inference.bundle import Bundle
from coatprint.inference.manifest import ROLES
from coatprint.models import shelf
from coatprint.models.loading import Models, load_detector, load_embedder, load_models
from coatprint.models.recomputing import Recomputation
from coatprint.models.shelf import Install
from coatprint.schema import Strict

log = logging.getLogger(__name__)

# The record was made by the old models, which favours them, so a new one may trail by this much.
TOLERANCE = 0.1


class Request(Strict):
    """With no bundle, a rollback."""

    bundle: Annotated[str, Field(pattern=r"^bundle-[0-9a-f]+$")] | None = None
    source: str = Field(default="", max_length=255)
    force: bool = False


@dataclass(frozen=True)
class Change:
    install: Install
    models: Models
    recomputation: Recomputation

    def commit(self, database: sqlite3.Connection) -> str:
        """Switch, and say to what. Only the state's writer may call this."""
        with database:
            self.recomputation.commit(database)
            shelf.record(database, self.install)
        return f"{self.install.source} is active, on {self.models.device}. Every cow has kept her id."


def prepare(request: Request, settings: Settings, database: sqlite3.Connection) -> Change:
    active, *earlier = shelf.standing(database)
    if request.bundle:
        roles = shelf.stored_bundle(settings.state, request.bundle).manifest.specs
        names = {role: request.bundle if role in roles else getattr(active, role) for role in ROLES}
        calibration = None if "embedder" in roles else active.calibration
        install = Install(names["detector"], names["embedder"], calibration, request.source)
    elif earlier:
        install = earlier[0]
    else:
        raise CoatprintError("The starter models are active, so there is nothing to roll back.")
    _refuse_if_overridden(settings, active, install)
    models = load_models(settings, install)
    recomputation = Recomputation(models.embedder)
    if request.bundle:
        from coatprint.calibration import stored  # SciPy is slow to import.

        sample = stored.Sample(HerdStore(database))
        if "detector" in roles and not request.force:
            old = load_detector(settings, active)
            _compare("detector", "finds the cow in", *stored.compare_detectors(sample, old, models.detector))
        if "embedder" in roles:
            vectors = recomputation.vectors_of(database, sample.looks)
            if not request.force:
                before = Recomputation(load_embedder(settings, active)).vectors_of(database, sample.looks)
                _compare(
                    "embedder", "picks the right cow for", *stored.compare_embedders(sample, before, vectors)
                )
            calibration = stored.calibrate(sample, vectors, models.embedder.strangers, models.calibration)
            install, models = (
                replace(install, calibration=calibration),
                replace(models, calibration=calibration),
            )
    recomputation.catch_up(database)
    return Change(install, models, recomputation)


def _refuse_if_overridden(settings: Settings, active: Install, install: Install) -> None:
    for role in Bundle.open(settings.models).manifest.specs if settings.models else ():
        if getattr(active, role) != getattr(install, role):
            raise CoatprintError(
                f"The box takes its {role} from {settings.models}, so a change would have no effect. "
                "Remove --models or the `models` setting, and start it again."
            )


def _compare(role: str, verb: str, count: int, old: float, new: float) -> None:
    if not count:
        log.info("Too few crops are stored to compare the new %s with the old.", role)
        return
    finding = f"The new {role} {verb} {new:.0%} of {count} stored sightings, and the old one {old:.0%}."
    if new < old - TOLERANCE:
        raise CoatprintError(f"{finding} Nothing has changed. Add --force to install it anyway.")
    log.info("%s", finding)
