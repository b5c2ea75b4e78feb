"""Adapts the detector: the teacher labels the box's own frames, and the fast detector learns from them."""

import functools
import logging
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from coatprint.clips import stored_clips
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import Bundle
from coatprint.inference.detector import Detector
from coatprint.inference.devices import Devices
from coatprint.progress import with_progress
from coatprint_training.adapt.planning import Budget, LeftAlone, Poisoned, begin
from coatprint_training.architectures import first_model
from coatprint_training.data.annotations import read_frames
from coatprint_training.data.files import SPLITS, TEST, TRAIN, VAL
from coatprint_training.data.frames import FrameSet, Marked
from coatprint_training.data.stream import first_batch, stream
from coatprint_training.detector.batches import Batches
from coatprint_training.detector.evaluation import search
from coatprint_training.detector.scoring import Tally
from coatprint_training.detector.training import evaluate_detector
from coatprint_training.runs import Run
from coatprint_training.teacher.folders import Labelled, write_labels
from coatprint_training.teacher.labelling import Labeller
from coatprint_training.trainer import fit

log = logging.getLogger(__name__)

LABELLING_SHARE, TRAINING_SHARE = 0.15, 0.3  # Of the time.
MIN_CLIPS = 12
MIN_GAIN = 0.03  # In F1. Another detector cuts other crops, which is not worth a smaller gain.
MIN_CONFIRMED = 0.3
MAX_MORE_TURNED = 0.05
STEPS_A_FRAME = 20
_SPLITS = (TRAIN, TEST, TRAIN, TRAIN, VAL, TRAIN)  # By a clip's number, so that none ever changes sides.


def label_clips(database: sqlite3.Connection, out: Path, backbone: str | None, budget: Budget) -> None:
    """Write the newest clips as a data set, as many as there is time for."""
    clips = stored_clips(database)
    if len(clips) < MIN_CLIPS:
        raise LeftAlone(
            f"Too little is stored: {len(clips)} clips, and it takes {MIN_CLIPS}. Let the box run on."
        )
    try:
        labeller, end = Labeller(backbone), time.monotonic() + LABELLING_SHARE * budget.seconds
    except CoatprintError as error:
        raise LeftAlone(str(error)) from None

    confirmed = []  # For each clip in which the box tracked cows: whether the teacher finds one.

    def labelled() -> Iterator[Labelled]:
        for done, clip in enumerate(with_progress(clips, "The teacher is labelling frames")):
            if done >= MIN_CLIPS and time.monotonic() > end:
                return
            frames = clip.frames(database)
            found = labeller.clip(frames, clip.torso_length)
            if clip.kind == "cows":
                confirmed.append(any(found))
            for index, labels in enumerate(found):
                yield Labelled(
                    f"{SPLITS[_SPLITS[clip.id % len(_SPLITS)]]}/{clip.id}-{index}",
                    frames[index][1],
                    labels,
                    clip.torso_length,
                )

    log.info("The teacher found {cows} cows in {pictures} frames.".format(**write_labels(labelled(), out)))
    if sum(confirmed) < MIN_CONFIRMED * len(confirmed):
        raise Poisoned(
            f"The teacher finds cows in only {sum(confirmed)} of the {len(confirmed)} clips in which the box "
            "tracked some. Check the cameras' pictures, their torso length and the state's disk."
        )


def adapt_detector(folder: Path, active: Bundle, run: Run, budget: Budget) -> str:
    """Train into `run` on the frames in `folder`, and say how it did. Raise LeftAlone unless it is better."""
    try:
        data = read_frames(folder)
    except CoatprintError as error:
        raise LeftAlone(f"The teacher's labels cannot be learned from. {error}") from None
    old = Detector.load(active, Devices("cpu"))
    if (agreement := _rates(old, data.frames)["f1"]) > 1 - MIN_GAIN:
        raise LeftAlone(
            f"It already agrees with the teacher (F1 {agreement:.2f} on {len(data.frames)} frames)."
        )
    if not run.finished:
        _train(data, active, run, TRAINING_SHARE * budget.seconds / 60)
    scores = _rates(old, data.split(TEST)), run.metrics()["agreement_with_model_labels"]
    before, after = (each["f1"] for each in scores)
    finding = f"On held-out frames its F1 against the teacher is {after:.2f}, and the old one's {before:.2f}."
    if after < before + MIN_GAIN:
        raise LeftAlone(f"The new one is no better. {finding}")
    before, after = (each.get("heading_within_20_deg", 0) for each in scores)
    if after < before - MAX_MORE_TURNED:
        raise LeftAlone(f"The new one gets {after:.0%} of the headings right, and the old {before:.0%}.")
    return finding


def _rates(detector: Detector, frames: list[Marked]) -> dict[str, float]:
    return Tally(search(detector, frames, 0)).rates(detector.spec.sure_score)


def _train(data: FrameSet, active: Bundle, run: Run, minutes: float) -> None:
    train = data.split(TRAIN)
    settings = begin(
        run,
        active,
        "detector",
        minutes,
        STEPS_A_FRAME * len(train),
        learning_rate=3e-4,
        batch=24,
        torso_length=data.torso_length(),
    )
    batches = Batches(train, settings)
    model = first_model(settings, active.folder, first_batch(batches, settings.seed)[0])
    progress = fit(model, functools.partial(stream, batches, settings.seed), settings, run)
    run.save_weights(model)
    evaluate_detector(run, data, run.record(progress))
