"""From what the user chose, and the data, to a run's settings."""

import hashlib
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coatprint.errors import CoatprintError
from coatprint_training import distributed
from coatprint_training.mfa.backbone import CLIP
from coatprint_training.mfa.photos import TRAIN, Photos
from coatprint_training.mfa.reading import plain
from coatprint_training.mfa.scoring import queries_and_gallery
from coatprint_training.mfa.words import KINDS, Words
from coatprint_training.runs import Mfa, Settings
from coatprint_training.trainer import cpu_has_bfloat16

RECIPES: dict[str, dict[str, Any]] = {
    "default": {"learning_rate": 5e-5, "weight_decay": 0.05, "tuned_blocks": 3, "equation_3": "reversed"},
    "paper": {"learning_rate": 1e-6, "weight_decay": 1e-4, "tuned_blocks": None, "equation_3": "printed"},
}
# Its few steps on the blocks gain less than many on the pooling alone.
ON_A_CPU: dict[str, Any] = {"tuned_blocks": 0}
EPOCHS = {"default": 20, "paper": 50}
SHARED: dict[str, Any] = {
    "backbone": CLIP,
    "batch": 16,
    "baseline": "fine-tune",
    "fusion": "gated",
    "metadata": KINDS,
    "shuffled": False,
}
# ReID-AW has a language model write these for each species.
DESCRIPTIONS = [
    f"A photo of {part}."
    for part in (
        "the stripes, spots and patches on an animal's body",
        "the markings on an animal's face",
        "an animal's ears, horns or beak",
        "an animal's tail",
        "an animal's legs",
        "the scars and bare places on an animal",
    )
]


def settle(photos: Photos, epochs: int | None, chosen: dict[str, Any]) -> Settings:
    """Those of `chosen` that are None come from the recipe. Settings without any effect are evened out."""
    chosen = {key: value for key, value in chosen.items() if value is not None}
    recipe = chosen.get("recipe", "default")
    on_a_cpu = ON_A_CPU if recipe == "default" and distributed.device().type == "cpu" else {}
    values = SHARED | RECIPES[recipe] | on_a_cpu | chosen
    tested = species_named(photos, values.get("test_species", ()))
    trained = species_named(photos, values.get("species", ())) or [
        s for s in photos.species if s not in tested
    ]
    train, is_tuned = photos.of(trained, TRAIN), values["baseline"] != "zero-shot"
    values |= {"species": trained, "test_species": tested or trained}
    for each in values["test_species"]:
        queries_and_gallery(photos, each)
    if is_tuned and len(train.by_animal()) < 2:
        raise CoatprintError(
            f"{photos.root} has fewer than two animals to train on. Give more, or other --species."
        )
    if not is_tuned and chosen.get("fusion", "none") != "none":
        raise CoatprintError("Zero-shot trains nothing, so it has no adapter. Leave out --fusion.")
    if not is_tuned or values["fusion"] == "none":
        if values["shuffled"]:
            raise CoatprintError("Only the adapter reads metadata. Leave out --shuffled.")
        values |= {"fusion": "none", "metadata": "", "equation_3": "off"}
    elif all(each.words.only(values["metadata"]) == Words() for each in train):
        raise CoatprintError(
            f"No training picture in {photos.root} has metadata of the kinds {values['metadata']}. "
            "Add a table of it, or give --fusion none."
        )
    if values["baseline"] != "reid-aw" and "descriptions" in chosen:
        raise CoatprintError("Only --baseline reid-aw reads --descriptions.")
    values.setdefault("descriptions", DESCRIPTIONS if values["baseline"] == "reid-aw" else [])
    is_wide = recipe != "paper" and statistics.median(each.aspect for each in photos) > 1
    values.setdefault("size", (256, 128) if is_wide else (128, 256))
    if (folder := Path(values["backbone"])).is_dir():  # Settings go into bundles, which others may get.
        values["backbone"] = f"{folder.resolve().name} {_fingerprint(folder)}"
    return Settings(
        **{key: values[key] for key in values.keys() & Settings.model_fields},
        role="embedder",
        method="mfa",
        data=photos.root.resolve().name,
        data_digest=photos.digest(),
        steps=(epochs or EPOCHS[recipe]) * math.ceil(len(train) / values["batch"]) * is_tuned,
        bfloat16=cpu_has_bfloat16(),
        mfa=Mfa(**{key: values[key] for key in Mfa.model_fields}),
    )


def _fingerprint(folder: Path) -> str:
    """Two folders of one name may hold other weights. Their ends are enough to tell."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*.bin")]):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2**22))
            digest.update(file.read())
    return digest.hexdigest()[:8]


def species_named(photos: Photos, names: Sequence[str]) -> list[str]:
    known = {plain(each): each for each in photos.species}
    if unknown := [each for each in names if plain(each) not in known]:
        raise CoatprintError(
            f"{photos.root} has no species {unknown[0]}. It has: {', '.join(photos.species)}."
        )
    return [each for key, each in known.items() if key in map(plain, names)]
