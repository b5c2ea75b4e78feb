"""Installs and rollbacks. The long part only reads, so cameras run on; the switch is one transaction."""

import logging
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import Field

from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.herd import verdicts
from coatprint.herd.audit import Findings, audit, looks_to_audit
from coatprint.herd.store import HerdStore
from coatprint.inference.bundle import Bundle
from coatprint.inference.manifest import ROLES
from coatprint.models import shelf
from coatprint.models.loading import InstallDamaged, Models, load_models
from coatprint.models.recomputing import Recomputation
from coatprint.models.shelf import Install
from coatprint.schema import Strict

log = logging.getLogger(__name__)


class Request(Strict):
    """With no bundle and no audit, a rollback."""

    bundle: Annotated[str, Field(pattern=r"^bundle-[0-9a-f]+$")] | None = None
    source: str = Field(default="", max_length=255)
    force: bool = False
    audit: bool = False


@dataclass(frozen=True)
class Change:
    install: Install
    models: Models
    recomputation: Recomputation
    folder: Path
    findings: Findings | None = None
    only_audits: bool = False

    def commit(self, database: sqlite3.Connection) -> str:
        """Switch, and say to what. Only the state's writer may call this."""
        with database:
            self.recomputation.commit(database)
            shelf.record(database, self.install)
        if self.only_audits:
            return ""
        cows = HerdStore(database).count_cows()
        herd = f"Its {cows} cows have kept their ids." if cows else "It has no cows yet."
        return f"{self.install.source} is active in {self.folder}, on {self.models.device}. {herd}"


def told(outcome: str, changes: Sequence[verdicts.Change]) -> str:
    """Add what an audit has changed."""
    merged, corrected = (
        sum(isinstance(each, kind) for each in changes) for kind in (verdicts.Merged, verdicts.Corrected)
    )
    return f"{outcome} Checking the herd merged {merged} ids and corrected {corrected} sightings.".strip()


def prepare(request: Request, settings: Settings, database: sqlite3.Connection) -> Change:
    if request.audit:
        active = shelf.standing(database)[0]
        change = replace(_to(active, settings, active), only_audits=True)
    else:
        change = (_installing if request.bundle else _rolling_back)(request, settings, database)
    embedder, recomputation = change.models.embedder, change.recomputation
    if request.audit or (request.bundle and embedder.spec.is_adapted and recomputation.is_needed(database)):
        looks = looks_to_audit(HerdStore(database))
        vectors = recomputation.means_of(database, [look for hers in looks.values() for look in hers])
        findings = audit(database, looks, vectors, change.models.calibration, embedder.strangers)
        change = replace(change, findings=findings)
    recomputation.catch_up(database)
    return change


def _installing(request: Request, settings: Settings, database: sqlite3.Connection) -> Change:
    from coatprint.models.vetting import Vetting  # SciPy is slow to import.

    active = shelf.standing(database)[0]
    roles = shelf.stored_bundle(settings.state, request.bundle).manifest.specs
    names = [request.bundle if role in roles else getattr(active, role) for role in ROLES]
    if names == [active.detector, active.embedder]:  # Its files have been written afresh, and that is all.
        return _to(active, settings, active)
    kept = None if "embedder" in roles else active.calibration
    change = _to(Install(names[0], names[1], kept, request.source), settings, active)
    vetting = Vetting(settings, database, active, request.force)
    if "detector" in roles:
        vetting.detector(change.models.detector)
    if "embedder" in roles:
        fitted = vetting.embedder(change.models.embedder, change.recomputation)
        install, models = (
            replace(change.install, calibration=fitted),
            replace(change.models, calibration=fitted),
        )
        return replace(change, install=install, models=models)
    return change


def _rolling_back(_: Request, settings: Settings, database: sqlite3.Connection) -> Change:
    active, *earlier = shelf.standing(database)
    for install in earlier:
        try:
            return _to(install, settings, active)
        except InstallDamaged:
            log.warning("%s is damaged, so the rollback goes past it.", install.source)
    raise CoatprintError("The starter models are active, so there is nothing to roll back.")


def _to(install: Install, settings: Settings, active: Install) -> Change:
    _refuse_if_overridden(settings, active, install)
    models = load_models(settings, install)
    return Change(install, models, Recomputation(models.embedder), settings.state)


def _refuse_if_overridden(settings: Settings, active: Install, install: Install) -> None:
    for role in Bundle.open(settings.models).manifest.specs if settings.models else ():
        if getattr(active, role) != getattr(install, role):
            raise CoatprintError(
                f"The box takes its {role} from {settings.models}, so a change would have no effect. "
                "Remove --models or the `models` setting, and start it again."
            )
