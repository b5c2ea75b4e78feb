"""Runs one ONNX model, with one input and one output, through ONNX Runtime on the CPU."""

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.inference.bundle import Bundle, damaged
from coatprint.inference.manifest import ModelSpec
from coatprint.tracking.geometry import Size


class Runner:
    def __init__(self, model: bytes, max_batch: int) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise CoatprintError(
                "ONNX Runtime is not installed. Install coatprint with its [cpu] extra."
            ) from None
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # These models are too small to share between cores without wasting time; decoding gets the others.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Faults come as exceptions, and need not be printed too.
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        self._max_batch = max_batch

    def __call__(self, inputs: Image) -> Floats:
        batches = (
            inputs[start : start + self._max_batch] for start in range(0, len(inputs), self._max_batch)
        )
        return np.concatenate([self._session.run(None, {self._input: batch})[0] for batch in batches])


def load_runner(bundle: Bundle, spec: ModelSpec, max_batch: int, size: Size, values: int) -> Runner:
    """Load a model and try it on a blank input of this size, so that one that cannot run stops the start.

    `values` is the length of the last axis of its output.
    """
    model, path = bundle.read(spec.model), bundle.folder / spec.model.name
    try:
        runner = Runner(model, max_batch)
        outputs = runner(np.zeros((1, size[1], size[0], 1), np.uint8))
    except CoatprintError:
        raise
    except Exception:  # noqa: BLE001  ONNX Runtime's errors share no narrower base.
        raise damaged(path, "it cannot be loaded, or its input does not fit the manifest") from None
    if outputs.shape[-1] != values or not np.isfinite(outputs).all():
        raise damaged(path, "its output does not fit the manifest")
    return runner
