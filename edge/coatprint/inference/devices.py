"""Chooses where a model runs, and lets it run only once it has reproduced its reference outputs there."""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coatprint.choices import Device
from coatprint.errors import CoatprintError
from coatprint.inference import onnx_runner, parity
from coatprint.inference.bundle import Bundle, Damaged
from coatprint.inference.manifest import DetectorSpec, EmbedderSpec, ModelSpec, Precision
from coatprint.inference.onnx_runner import OnnxRunner
from coatprint.inference.runner import DeviceError, Mismatch, Runner, ShapeRange, shape_ranges

if TYPE_CHECKING:
    from coatprint.inference.tensorrt_runner import TensorRt

log = logging.getLogger(__name__)

_Start = Callable[[Precision], Runner]


@dataclass(frozen=True)
class Devices:
    wanted: Device = "cpu"
    engines: Path | None = None  # The cache's folder, which only TensorRT needs.

    def load(self, bundle: Bundle, spec: ModelSpec) -> Runner:
        """Return a runner on the device that was named, or for `auto` on the fastest that works."""
        model = _Model(bundle, spec)
        passed_over = []
        for device, prepare in (("tensorrt", self._tensorrt), ("cuda", _cuda)):
            if self.wanted in (device, "auto"):
                try:
                    runner = _in_best_precision(spec, prepare(model))
                    break
                except (DeviceError, OSError) as error:  # The second, if the cache cannot be written.
                    if self.wanted == device:
                        _cpu(model)  # If the bundle is at fault, that is the better message.
                        raise CoatprintError(
                            f"The {spec.role} cannot run on {device}: {error}. "
                            "See docs/devices.md, or choose another --device."
                        ) from None
                    passed_over.append(str(error))
        else:
            runner = _cpu(model)
        if passed_over:
            runner.name += f" ({'; '.join(passed_over)})"
        return runner

    def _tensorrt(self, model: "_Model") -> _Start:
        tensorrt, spec = _open_tensorrt(), model.spec
        from coatprint.inference.engines import EngineCache, EngineKey
        from coatprint.inference.tensorrt_runner import TensorRtRunner

        assert self.engines
        cache = EngineCache(self.engines)

        def start(precision: Precision) -> Runner:
            name = f"TensorRT {tensorrt.version}, {tensorrt.gpu.name}, {precision.upper()}"
            key = EngineKey(
                model=spec.model.sha256,
                reference=spec.reference.sha256,
                precision=precision,
                tensorrt=tensorrt.version,
                gpu=tensorrt.gpu.kind,
                shapes=str(model.ranges),
            )
            return cache.start(
                spec.role,
                key,
                lambda: tensorrt.build(model.graph(precision), model.ranges),
                lambda plan: model.verified(TensorRtRunner(name, plan, model.ranges), on_gpu=True),
            )

        return start


class _Model:
    def __init__(self, bundle: Bundle, spec: ModelSpec) -> None:
        self.spec, self.content, self.path = spec, bundle.read(spec.model), bundle.folder / spec.model.name
        self._inputs, self._outputs = bundle.reference(spec)
        self._multiple = spec.size_multiple if isinstance(spec, DetectorSpec) else 1
        self.ranges: list[ShapeRange] = shape_ranges(spec, self._multiple)

    def graph(self, precision: Precision) -> bytes:
        if precision == (self.spec.precision or "fp32"):
            return self.content
        from coatprint.inference.precision import in_precision  # Slow to import, and a CPU never needs it.

        return in_precision(self.content, precision)

    def verified(self, runner: Runner, on_gpu: bool) -> Runner:
        # A GPU may compute each batch size in another way. A CPU does not.
        batches = parity.BATCHES if on_gpu else (1,)
        for profile in range(len(self.ranges) if on_gpu else 1):  # Nor each range of shapes.
            run = functools.partial(runner, profile=profile)
            parity.check(self.spec.role, run, self._inputs, self._outputs, batches)
        # The runtime feeds the model by the manifest, and not as the reference does.
        width, height = self.spec.size or (3 * self._multiple,) * 2
        values = self.spec.dimensions if isinstance(self.spec, EmbedderSpec) else 7
        if runner(np.zeros((1, height, width, self.spec.channels), np.uint8)).shape[-1] != values:
            raise DeviceError("its output has another size")
        runner.forget_shapes()
        return runner


def require_tensorrt() -> None:
    try:
        _open_tensorrt()
    except DeviceError as error:
        raise CoatprintError(
            f"No engine can be built here: {error}. Leave out --tensorrt, and the box builds its own."
        ) from None


def _open_tensorrt() -> "TensorRt":
    try:
        import tensorrt  # noqa: F401  First, because it is the likelier to be missing.

        from coatprint.inference.tensorrt_runner import start_tensorrt
    except ModuleNotFoundError as error:
        package = "cuda-bindings" if (error.name or "").startswith("cuda") else "TensorRT"
        raise DeviceError(f"{package} is not installed") from None
    except (ImportError, OSError) as error:
        raise DeviceError(f"TensorRT cannot be loaded: {error}") from None
    return start_tensorrt()


def _in_best_precision(spec: ModelSpec, start: _Start) -> Runner:
    if spec.precision != "fp32":
        try:
            return start("fp16")
        except DeviceError as error:
            runner = start("fp32")
            log.warning("The %s fails in FP16 here (%s), so it runs in FP32.", spec.role, error)
            return runner
    return start("fp32")


def _cuda(model: _Model) -> _Start:
    onnx_runner.with_cuda()

    def start(precision: Precision) -> Runner:
        runner = OnnxRunner(f"CUDA, {precision.upper()}", model.graph(precision), model.ranges, cuda=True)
        return model.verified(runner, on_gpu=True)

    return start


def _cpu(model: _Model) -> Runner:
    try:
        onnx_runner.library()
    except DeviceError as error:
        raise CoatprintError(f"{error}. Install coatprint with its [cpu] or [gpu] extra.") from None
    try:
        return model.verified(OnnxRunner("CPU", model.content, model.ranges), on_gpu=False)
    except Mismatch as error:
        raise Damaged(model.path, f"it does not reproduce its reference outputs: {error}") from None
    except DeviceError as error:
        raise Damaged(model.path, f"it cannot be loaded, or does not fit the manifest: {error}") from None
