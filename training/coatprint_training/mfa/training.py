"""One run of `coatprint-train mfa`: a baseline, with or without the adapter."""

import functools
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from coatprint.arrays import Floats, spread_over
from coatprint.files import write_atomically
from coatprint_training import distributed
from coatprint_training.architectures import input_of
from coatprint_training.data.stream import stream
from coatprint_training.mfa import scoring
from coatprint_training.mfa.adapter import at_unit_scale
from coatprint_training.mfa.backbone import CLIP, Backbone, load_backbone
from coatprint_training.mfa.batches import Batches, choose
from coatprint_training.mfa.learner import Learner
from coatprint_training.mfa.model import ImageEncoder
from coatprint_training.mfa.photos import TRAIN, Photos
from coatprint_training.mfa.recipes import settle
from coatprint_training.mfa.texts import PromptLearner, encode_all, texts_of
from coatprint_training.mfa.tokens import Tokens, features_of, plain_tokens
from coatprint_training.mfa.words import Words
from coatprint_training.runs import Progress, Run, Settings
from coatprint_training.trainer import fit

SAMPLE = 2000
PROMPTS_SHARE = 0.25  # Of the time, for CLIP-ReID's first stage.
PROMPTS_BATCH, PROMPTS_RATES = 64, {"default": 5e-3, "paper": 3.5e-4}


def train_mfa(photos: Photos, out: Path, epochs: int | None, keep_weights: bool = True, **chosen: Any) -> Run:
    settings, run = settle(photos, epochs, chosen), Run(out)
    if run.finished and not run.begin(settings):
        return run
    mfa = settings.mfa
    assert mfa
    backbone = load_backbone(chosen.get("backbone") or CLIP)
    torch.manual_seed(settings.seed)
    encoder = ImageEncoder(backbone.model, mfa)
    if not run.begin(settings, photos.root):
        return run
    if guidance := encoder.tuned.guidance:
        guidance.knowledge.copy_(at_unit_scale(encode_all(backbone, mfa.descriptions, settings.bfloat16)))
    tokens = Tokens(encoder, settings.bfloat16, plain_tokens(backbone, mfa.size, mfa.tuned_blocks))
    embed = functools.partial(features_of, encoder, tokens, fed=input_of(encoder), bfloat16=settings.bfloat16)
    train, progress, prompts = photos.of(mfa.species, TRAIN), Progress(), Run(out / "prompts")
    facts: dict[str, int] = {}
    if mfa.baseline == "fine-tune":
        progress = _tune(encoder, backbone, tokens, train, None, settings, run)
    elif mfa.baseline != "zero-shot":
        learned, facts["prompt_steps"] = _learn_prompts(
            backbone, train, embed(train)[:, -encoder.text_width :], settings, prompts
        )
        rest = settings.minutes and settings.minutes * (1 - PROMPTS_SHARE)
        progress = _tune(
            encoder, backbone, tokens, train, learned, settings.model_copy(update={"minutes": rest}), run
        )
    if distributed.is_leader():
        encoder.neck.cpu()
        if len(train) > 1 and not settings.is_plain:
            sample = _sample_of(train)
            encoder.centre(features := embed(sample))  # Zero-shot too, or centring would pass for tuning.
            if mfa.baseline != "zero-shot":
                encoder.whiten(features, torch.from_numpy(sample.animals()))
        if keep_weights:
            run.save_weights(encoder)
            write_atomically(run.architecture, backbone.model.config.to_json_string(use_diff=False).encode())

        def vectors(some: Photos) -> Floats:
            return encoder.vectors(embed(some)).numpy()

        scoring.finish(run, photos, mfa.test_species, vectors, run.record(progress) | facts)
        shutil.rmtree(prompts.folder, ignore_errors=True)
    return run


def _sample_of(train: Photos) -> Photos:
    """Return enough pictures to measure the features' spread, and as many of each animal."""
    by_animal = train.by_animal()
    chosen = [by_animal[each] for each in spread_over(len(by_animal), SAMPLE // 4)]
    most = len(train) if len(train) <= SAMPLE else SAMPLE // len(chosen)
    return replace(
        train, rows=[train[hers[each]] for hers in chosen for each in spread_over(len(hers), most)]
    )


def _species_of_animals(train: Photos) -> list[str]:
    return [train[hers[0]].species for hers in train.by_animal()]


def _learn_prompts(
    backbone: Backbone, train: Photos, images: Tensor, settings: Settings, run: Run
) -> tuple[Tensor, int]:
    """Return the tokens and the steps taken. The checkpoint stays, so that a resumed run gets the same."""
    stage = {
        "recipe": "default",  # CLIP-ReID warms up and decays.
        "minutes": settings.minutes and settings.minutes * PROMPTS_SHARE,
        "steps": max(1, settings.steps * settings.batch // PROMPTS_BATCH),
        "learning_rate": PROMPTS_RATES[settings.recipe],
        "weight_decay": 1e-4,
    }
    by_animal, animals = train.by_animal(), torch.from_numpy(train.animals())

    def batches(first_step: int) -> Iterator[list[Tensor]]:
        rng = np.random.default_rng([settings.seed, distributed.rank(), first_step])
        while True:
            chosen = choose(rng, by_animal, PROMPTS_BATCH)
            yield [images[chosen], animals[chosen]]

    progress = fit(
        learner := PromptLearner(backbone, _species_of_animals(train)),
        batches,
        settings.model_copy(update=stage),
        run,
    )
    return distributed.leaders_tensor(learner.tokens.detach()), progress.step


def metadata_of(train: Photos, settings: Settings) -> list[Words]:
    """The control keeps how common each metadata is, and nothing of which picture it belongs to."""
    assert settings.mfa
    words = [each.words.only(settings.mfa.metadata) for each in train]
    if not settings.mfa.shuffled:
        return words
    return [words[index] for index in np.random.default_rng(settings.seed).permutation(len(words))]


def _tune(
    encoder: ImageEncoder,
    backbone: Backbone,
    plain: Tokens,
    train: Photos,
    learned: Tensor | None,
    settings: Settings,
    run: Run,
) -> Progress:
    species, animals = _species_of_animals(train), torch.from_numpy(train.animals())
    learner, words = Learner(encoder, settings, len(species)), metadata_of(train, settings)
    kinds, kind = _numbered(words if learner.mfa else [])
    situations, situation = _numbered(
        [(e.species, w) for e, w in zip(train, words, strict=True)] if learner.mfa else []
    )
    texts = texts_of(backbone, species, kinds, situations, learned, settings.bfloat16)

    # Whitening needs the sample's tokens anyway, so training may begin with them.
    at_hand = plain.prepared(_sample_of(train), input_of(encoder))
    kept = {index: at_hand[each.hash] for index, each in enumerate(train) if each.hash in at_hand}

    def batches(first_step: int) -> Iterator[list[Tensor]]:
        rng = np.random.default_rng([settings.seed, first_step])
        tokens = Tokens(encoder, settings.bfloat16, kept)
        disguised = Batches(train, settings.batch, input_of(encoder))
        for pictures, chosen in stream(disguised, settings.seed, first_step):
            metadata = [texts.named[kind[chosen]], texts.keys[situation[chosen]]] if learner.mfa else []
            yield [tokens.of_batch(rng, pictures, chosen), animals[chosen], texts.plain, *metadata]

    return fit(learner, batches, settings, run)


def _numbered(values: list[Any]) -> tuple[list[Any], Tensor]:
    """Return the distinct values, and each value's place among them."""
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    return list(places), torch.tensor([places[each] for each in values])
