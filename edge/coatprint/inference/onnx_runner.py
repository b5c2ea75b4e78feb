"""ONNX Runtime, on the CPU or on CUDA."""

import contextlib
import functools
import io
import logging
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from coatprint.arrays import Floats, Image
from coatprint.cores import CORES
from coatprint.inference.runner import DeviceError, Runner, ShapeRange

log = logging.getLogger(__name__)

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4  # Faults come as exceptions, and need not be printed too.


class OnnxRunner(Runner):
    def __init__(
        self, name: str, model: bytes, ranges: Sequence[ShapeRange], cuda: bool = False, threads: int = 1
    ) -> None:
        super().__init__(name, ranges, on_gpu=cuda, cores=1 if cuda or threads != 1 else CORES)
        self._session = open_session(model, cuda, threads)
        self._input = self._session.get_inputs()[0].name

    def run_batch(self, batch: Image, profile: int = 0) -> Floats:
        outputs: Floats = run_session(self._session, {self._input: batch})
        return outputs


def open_session(model: bytes, cuda: bool = False, threads: int = 1) -> Any:
    """Threads shorten a long job but waste time between them, so a box gives each core a batch.

    0 is one for each core.
    """
    onnxruntime = with_cuda() if cuda else library()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    # By default cuDNN times every algorithm for each new shape, and FP32 is rounded to TF32.
    provider = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"})
    try:
        session = onnxruntime.InferenceSession(
            model, options, providers=[provider if cuda else "CPUExecutionProvider"], enable_fallback=0
        )
    except Exception as error:  # noqa: BLE001  ONNX Runtime's errors share no narrower base.
        raise DeviceError(_cause(error)) from None
    # When CUDA's libraries are missing, ONNX Runtime carries on with the CPU and raises nothing.
    if cuda and _CUDA not in session.get_providers():
        raise DeviceError("ONNX Runtime cannot load CUDA and cuDNN, or finds no GPU")
    return session


def run_session(session: Any, inputs: dict[str, Image]) -> Any:
    try:
        return session.run(None, inputs)[0]
    except Exception as error:  # noqa: BLE001  As above.
        raise DeviceError(_cause(error)) from None


@functools.cache
def library() -> ModuleType:
    try:
        import onnxruntime
    except ImportError as error:
        raise DeviceError(f"ONNX Runtime is not installed: {error}") from None
    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    module: ModuleType = onnxruntime
    return module


@functools.cache
def with_cuda() -> ModuleType:
    if _CUDA not in library().get_available_providers():
        raise DeviceError("onnxruntime-gpu is not installed")
    # It finds the CUDA libraries that pip installed, and prints what it cannot find.
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        library().preload_dlls()
    log.debug("%s", complaints.getvalue())
    return library()


def _cause(error: Exception) -> str:
    return " ".join(str(error).removeprefix("[ONNXRuntimeError] : ").split())[:400]
