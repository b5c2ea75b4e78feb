"""Which weights a run starts from."""

from pathlib import Path
from typing import Any

from coatprint.errors import CoatprintError
from coatprint.inference.bundle import STARTER
from coatprint.inference.manifest import Role
from coatprint_training.architectures import settings_in


def starting_point(
    role: Role, start: Path | None, chosen: dict[str, Any]
) -> tuple[dict[str, Any], Path | None]:
    """Return the settings that were chosen or follow from `start`, and the run or bundle to start from.

    With nothing said, the default recipe starts from the starter.
    """
    chosen = {key: value for key, value in chosen.items() if value is not None}
    if start:
        if (earlier := settings_in(start, role)).method == "mfa":
            raise CoatprintError(f"{start} is a vision-language model. Start from what `distil` makes of it.")
        if earlier.recipe == "teacher":
            raise CoatprintError(f"{start} is a teacher. Train on what `label` makes, or leave out --start.")
        inherited = earlier.model_dump(include={"recipe", "backbone", "dimensions"})
        if clash := [key for key in inherited if chosen.get(key, inherited[key]) != inherited[key]]:
            raise CoatprintError(f"{start} has another {clash[0]}. Leave out --{clash[0]} or --start.")
        chosen |= inherited
    elif chosen.get("recipe") != "paper" and chosen.get("pretrained", True):
        backbone = settings_in(STARTER, role).backbone
        if chosen.get("backbone", backbone) in (backbone, backbone.partition(".")[0]):
            start, chosen["backbone"] = STARTER, backbone
    return chosen | {"start": start and start.resolve().name}, start
