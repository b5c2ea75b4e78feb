"""The models of an existing bundle as candidates, to join them with others or change their precision."""

import onnx

from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.manifest import EmbedderSpec
from coatprint.inference.precision import to_full
from coatprint_export.candidate import Candidate


def candidates_of_bundle(bundle: Bundle) -> list[Candidate]:
    candidates = []
    for role, spec in bundle.manifest.specs.items():
        Devices("cpu").load(bundle, spec)  # Names what is wrong with a damaged one.
        graph = onnx.load_from_string(bundle.read(spec.model))
        to_full(graph)
        fields = spec.model_dump(exclude={"model", "reference", "strangers"})
        strangers = bundle.read(spec.strangers) if isinstance(spec, EmbedderSpec) else None
        candidates.append(
            Candidate(role, "its reference", graph, [bundle.reference(spec)], fields, strangers, limit=1)
        )
    return candidates
