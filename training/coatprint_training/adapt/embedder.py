"""Adapts the embedder: the paper's self-supervision, on the box's own tracks and visits."""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from coatprint.arrays import Floats
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.embedder import Embedder
from coatprint.inference.manifest import Calibration
from coatprint_training.adapt import judging
from coatprint_training.adapt.batches import DIFFERENT, SAME, Batches
from coatprint_training.adapt.planning import Budget, LeftAlone, Poisoned, begin
from coatprint_training.adapt.sample import Sample
from coatprint_training.architectures import first_model, load_model
from coatprint_training.data.stream import first_batch, stream
from coatprint_training.embedder import evaluation
from coatprint_training.embedder.loss import pair_loss
from coatprint_training.report import finish_run, results
from coatprint_training.runs import Run
from coatprint_training.trainer import cpu_has_bfloat16, fit

MIN_COWS, MIN_LOOKS, MIN_TRIALS = 8, 30, 5
MIN_AGREEMENT = 0.8  # The share of looks that must be more like their own cow than like nine in ten others.
MIN_GAIN = 0.02  # In surprise.
MORE_NAMED, MORE_TRACKS = 0.1, 3  # Its bar has already been raised to keep wrong names down.
MAX_LUCK = 0.1
STEPS_A_LOOK = 12  # More would only learn a small sample by heart.
BATCH, LEARNING_RATE = 64, 3e-4
_CAVEAT = "The box labelled these tracks itself, so the scores are agreement with it, and not accuracy."


class _Learner(nn.Module):
    """Pairs that nothing is known about are left out of the loss."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def losses(self, crops: Tensor, pairs: Tensor) -> dict[str, Tensor]:
        return {"contrastive loss": pair_loss(self.network(crops), pairs == SAME, pairs == DIFFERENT)}


def adapt_embedder(folder: Path, active: Bundle, calibration: Calibration, run: Run, budget: Budget) -> str:
    """Train into `run` on the sample in `folder`, and say how it did. Raise LeftAlone unless it is better."""
    sample, old = Sample.load(folder), Embedder(active, Devices("cpu"))
    _require_enough(sample, np.arange(len(sample)))
    looks = _consistent(sample, judging.vectors_of(sample, np.arange(len(sample)), old))
    _require_enough(sample, looks)
    if not run.finished:
        before = judging.judge(sample, looks, old, old.strangers, calibration, None)
        # Scoring the new model costs what the old one just did, and more for calibrating and export.
        minutes = budget.rest(reserve=2 * budget.lap() + 60)
        _train(folder, sample, looks, active, run, minutes, before)
    scores = run.metrics()["held_out"]
    before, after = scores["before"], scores["after"]
    finding = (
        f"On {scores['tracks']} held-out tracks it names {after['named_right']:.0%} and the old one "
        f"{before['named_right']:.0%}; its surprise is {after['surprise']:.2f} "
        f"against {before['surprise']:.2f}; the chance that luck explains its lead is {scores['luck']:.0%}."
    )
    if not is_better(before, after, scores["tracks"], scores["luck"]):
        raise LeftAlone(f"The new one is no better. {finding}")
    return finding


def is_better(before: Mapping[str, float], after: Mapping[str, float], tracks: int, luck: float) -> bool:
    """Surprise alone would fail a sharper model for one held-out track that really is a stranger."""
    more_named = after["named_right"] - before["named_right"]
    names_more = more_named >= MORE_NAMED and round(more_named * tracks) >= MORE_TRACKS
    is_clearer = luck <= MAX_LUCK and more_named >= 0
    return names_more or is_clearer or after["surprise"] <= before["surprise"] - MIN_GAIN


def _require_enough(sample: Sample, looks: Floats) -> None:
    visits = np.unique(sample.visit[looks])
    among_others = visits[sample.apart[np.ix_(visits, visits)].any(axis=1)]
    counts = (
        ("tracks with crops", len(looks), MIN_LOOKS),
        (
            "cows that were seen beside another",
            len(set(sample.cow[np.isin(sample.visit, among_others)])),
            MIN_COWS,
        ),
        ("held-out tracks of cows that may have come twice", _trials(sample, looks), MIN_TRIALS),
    )
    for what, count, least in counts:
        if count < least:
            raise LeftAlone(
                f"Too little is stored: {count} {what}, and it takes {least}. Let the box run on."
            )


def _trials(sample: Sample, looks: Floats) -> int:
    return len(judging.returns(sample, looks)) + len(judging.singles(sample, looks))


def _consistent(sample: Sample, vectors: Floats) -> Floats:
    """Return the looks to use. Damaged or mixed-up crops show as cows that do not look like themselves."""
    similarities, cow = vectors @ vectors.T, np.asarray(sample.cow)
    hers, others = (cow[:, None] == cow) & ~np.eye(len(cow), dtype=bool), cow[:, None] != cow
    later = hers & (sample.visit[:, None] != sample.visit)
    # One visit agrees with itself under any id.
    hers = np.where(later.any(axis=1, keepdims=True), later, hers)
    likest = np.where(hers, similarities, -1).max(axis=1)
    outdone = ((similarities >= likest[:, None]) & others).sum(axis=1) / others.sum(axis=1)
    has_mate = hers.any(axis=1)
    if (agreement := float((outdone[has_mate] < 0.1).mean())) < MIN_AGREEMENT:
        raise Poisoned(
            f"The stored crops contradict each other: only {agreement:.0%} look like the cow that they are "
            "filed under. Check the cameras' pictures and the state's disk."
        )
    return np.flatnonzero(~has_mate | (outdone < 0.5))


def _train(
    folder: Path,
    sample: Sample,
    looks: Floats,
    active: Bundle,
    run: Run,
    minutes: float,
    before: judging.Judgement,
) -> None:
    settings = begin(
        run,
        active,
        "embedder",
        minutes,
        STEPS_A_LOOK * len(looks),
        learning_rate=LEARNING_RATE,
        batch=BATCH,
        bfloat16=cpu_has_bfloat16(),
    )
    assert active.manifest.embedder
    batches = Batches(folder, looks[~sample.held_out[looks]], settings.batch, active.manifest.embedder)
    network = first_model(settings, active.folder, first_batch(batches, settings.seed)[0])
    progress = fit(_Learner(network), functools.partial(stream, batches, settings.seed), settings, run)
    run.save_weights(network)

    network = load_model(run)
    simulated = evaluation.calibrate_run(network, run, progress.step)
    start = Calibration.model_validate(simulated["thresholds"]["calibration"])
    embed = functools.partial(evaluation.vectors_of, network)
    strangers = np.load(run.strangers).astype(np.float32)
    after = judging.judge(sample, looks, embed, strangers, start, before)
    scores = {
        name: {"surprise": each.surprise, "named_right": each.named_right, "named_wrong": each.named_wrong}
        for name, each in (("before", before), ("after", after))
    }
    metrics = run.record(progress) | {
        "held_out": {"tracks": _trials(sample, looks), **scores, "luck": judging.luck(before, after)},
        "on_the_simulator": simulated["on_the_simulator"],
        "thresholds": {"calibration": after.calibration.model_dump()},
    }
    finish_run(run, metrics, results(run, "Adapted embedder", "held-out tracks", metrics, _CAVEAT))
