"""A model on its way into a bundle, and the pictures that it is tried on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto

from coatprint.arrays import Floats, Image
from coatprint.frame import as_grey
from coatprint.inference.fitting import fitted
from coatprint.inference.manifest import Input, Role
from coatprint.inference.parity import BATCHES
from coatprint.simulation.cow import random_cow
from coatprint.simulation.portraits import Photographer
from coatprint.simulation.stills import random_scene

Examples = tuple[Image, Floats]  # Inputs, and what the original model makes of them.

EXACT = 0.1  # Between FP32 models, only this share of the errors that FP16 is allowed.
SCENE_SHAPE, SCENE_TORSO = (160, 288), 64


@dataclass
class Candidate:
    role: Role
    origin: str  # What its outputs are compared with.
    graph: ModelProto  # In FP32, with the tensors that the runtime expects.
    examples: list[Examples]  # Of one shape each. The first supplies the bundle's reference.
    fields: dict[str, Any]  # For the manifest, all but its files and precision.
    strangers: bytes | None = field(default=None, repr=False)
    limit: float = EXACT  # How far it may stray in FP32.


def example_inputs(role: Role, spec: Input, own: Sequence[Image] = ()) -> Image:
    """Return simulated inputs, enough for the largest batch that is checked, after the user's `own`."""
    rng, count = np.random.default_rng(0), max(BATCHES)
    if role == "embedder":
        pictures = list(photographer(spec).crops([random_cow(rng) for _ in range(count)], 1))
    else:
        scale = 2 if spec.size else 1
        shape = (SCENE_SHAPE[0] * scale, SCENE_SHAPE[1] * scale)
        scenes = [random_scene(rng, shape, SCENE_TORSO * scale) for _ in range(2 * count)]
        pictures = [scene for scene, _ in sorted(scenes, key=lambda each: -len(each[1]))[:count]]
    if spec.size:
        return np.stack([fitted(spec, picture) for picture in [*own, *pictures][:count]])
    return np.stack([np.atleast_3d(as_grey(each) if spec.colour == "grey" else each) for each in pictures])


def photographer(spec: Input) -> Photographer:
    assert spec.width
    return Photographer(np.random.default_rng(1), int(np.clip(spec.width, 96, 160)))
