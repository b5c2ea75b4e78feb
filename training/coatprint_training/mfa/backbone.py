"""Loads CLIP or SigLIP, from the hub by name or from a folder."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coatprint.errors import CoatprintError

CLIP = "openai/clip-vit-base-patch16"
KINDS = ("clip", "siglip")


@dataclass(frozen=True, eq=False)
class Backbone:
    model: Any  # Frozen. What is trained is a copy.
    tokenizer: Any


@functools.lru_cache(1)  # The runs of a table share it.
def load_backbone(name: str) -> Backbone:
    import transformers  # Slow to import, and other commands do without.

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        if transformers.AutoConfig.from_pretrained(name).model_type not in KINDS:
            raise CoatprintError(f"{name} is neither CLIP nor SigLIP. Give --backbone one of those.")
        model, loaded = transformers.AutoModel.from_pretrained(
            name, dtype="float32", output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError):
        raise CoatprintError(
            f"Cannot load {name}. Check that huggingface.co can be reached, or give --backbone a folder "
            "or another model, such as google/siglip-base-patch16-224."
        ) from None
    if loaded["missing_keys"]:
        raise CoatprintError(f"{name} lacks weights, such as {min(loaded['missing_keys'])}. Fetch it again.")
    return Backbone(model.requires_grad_(False).eval(), tokenizer)


def empty_model(config_file: Path) -> Any:
    """Return the architecture that a run has recorded, with random weights."""
    import transformers

    try:
        fields = json.loads(config_file.read_bytes())
    except (FileNotFoundError, ValueError):
        raise CoatprintError(f"{config_file.parent} holds no model. The runs of a table keep none.") from None
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**fields))
