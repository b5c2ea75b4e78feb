"""Holds new models against the active ones on the stored crops, and refuses those that do worse."""

import logging
import sqlite3
from collections.abc import Callable
from typing import TypeVar

from coatprint.calibration import comparing, stored
from coatprint.config import Settings
from coatprint.errors import CoatprintError
from coatprint.herd.store import HerdStore
from coatprint.inference.detector import Detector
from coatprint.inference.embedder import Embedder
from coatprint.inference.manifest import Calibration
from coatprint.models.loading import calibration_for, load_detector, load_embedder
from coatprint.models.recomputing import Recomputation
from coatprint.models.shelf import Install

log = logging.getLogger(__name__)

# The old models chose and labelled the crops, which favours them, so a new one may trail by this much.
TOLERANCE = 0.1
WRONG_TOLERANCE = 0.02  # Not none, because a wrong name in the record makes a right one look wrong.
MIN_COMPARED = 3

Model = TypeVar("Model")


class Vetting:
    def __init__(
        self, settings: Settings, database: sqlite3.Connection, active: Install, force: bool
    ) -> None:
        self._settings, self._database, self._active, self._force = settings, database, active, force
        self._sample = stored.Sample(HerdStore(database))

    def detector(self, new: Detector) -> None:
        if old := self._old(load_detector):
            self._compare("detector finds", *(comparing.found(self._sample, each) for each in (old, new)))

    def embedder(self, embedder: Embedder, recomputation: Recomputation) -> Calibration:
        """Return its calibration for this farm. What is embedded here, `recomputation` need not repeat."""
        new, old = self._view(embedder, recomputation, embedder.spec.calibration), None
        if active := self._old(load_embedder):
            calibration = calibration_for(active, self._settings, self._active)
            old = self._view(active, Recomputation(active), calibration)
            self._compare("embedder picks the right cow for", *map(comparing.ranked_first, (old, new)))
        if embedder.spec.is_adapted:  # It learned from these very crops, and was calibrated on others.
            fitted = None
        elif (fitted := stored.calibrate(new, old)) is None:
            log.info("Too few cows have come back to calibrate on, so the bundle's own thresholds stand.")
        else:
            log.info("Calibrated on %d stored sightings.", len(new.vectors))
        calibration = fitted or new.calibration
        if old and len(new.as_strangers) >= MIN_COMPARED:
            spared = comparing.left_alone(old, old.calibration), comparing.left_alone(new, calibration)
            self._compare("embedder gives no other cow's name to", *spared, tolerance=WRONG_TOLERANCE)
        if old and len(new.returns) >= MIN_COMPARED:
            self._compare(
                "embedder names", comparing.named(old, old.calibration), comparing.named(new, calibration)
            )
        return calibration

    def _view(
        self, embedder: Embedder, recomputation: Recomputation, calibration: Calibration
    ) -> stored.View:
        vectors = recomputation.vectors_of(self._database, self._sample.looks)
        return stored.View(self._sample, vectors, embedder.strangers, calibration)

    def _old(self, load: Callable[[Settings, Install], Model]) -> Model | None:
        try:
            return load(self._settings, self._active)
        except CoatprintError as error:
            if not self._force:
                raise CoatprintError(f"{error} With --force, the new one is not compared with it.") from None
            return None

    def _compare(
        self, deed: str, old: comparing.Hits, new: comparing.Hits, *, tolerance: float = TOLERANCE
    ) -> None:
        looks = old.keys() & new.keys()
        if len(looks) < MIN_COMPARED:
            log.info("Too few crops are stored to compare the new %s with the old.", deed.split()[0])
            return
        before, after = (sum(hits[look] for look in looks) / len(looks) for hits in (old, new))
        finding = (
            f"The new {deed} {after:.0%} of {len(looks)} stored sightings, and the old one {before:.0%}."
        )
        if after < before - tolerance and not self._force:
            raise CoatprintError(f"{finding} Nothing has changed. Add --force to install it anyway.")
        log.info("%s", finding)
