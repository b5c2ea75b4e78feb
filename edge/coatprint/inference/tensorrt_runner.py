"""Builds and runs TensorRT engines, with only the calls that versions 10.3 to 11 share."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import tensorrt as trt

from coatprint.arrays import Floats, Image
from coatprint.inference.cuda import Buffer, Gpu, Stream, allocate
from coatprint.inference.runner import DeviceError, Runner, Shape, ShapeRange

OLDEST = (10, 3)
MAX_SHAPES = 24  # Each holds GPU memory. Cameras need a few, but `detect` can meet any number.

Result = TypeVar("Result")


@contextmanager
def _as_device_errors() -> Iterator[None]:
    """Some of the bindings raise instead, and TypeError where the library made no object."""
    try:
        yield
    except (TypeError, ValueError, RuntimeError) as error:
        raise DeviceError(f"TensorRT failed: {' '.join(str(error).split())[:300]}") from None


class _Errors(trt.ILogger):  # type: ignore[misc]
    """TensorRT logs why a call failed, and returns only None or False."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._latest: deque[str] = deque(maxlen=2)

    def log(self, severity: Any, msg: str) -> None:
        if severity in (trt.ILogger.Severity.ERROR, trt.ILogger.Severity.INTERNAL_ERROR):
            self._latest.append(" ".join(msg.split())[:300])

    def check(self, result: Result | None, action: str) -> Result:
        causes, self._latest = "; ".join(self._latest), deque(maxlen=2)
        if result is None or result is False:
            raise DeviceError(f"TensorRT cannot {action}" + (f": {causes}" if causes else ""))
        return result


class TensorRt:
    def __init__(self) -> None:
        self.version: str = trt.__version__
        if tuple(map(int, self.version.split(".")[:2])) < OLDEST:
            raise DeviceError(f"TensorRT {self.version} is older than 10.3")
        self.gpu, self.errors = Gpu(), _Errors()
        self.gpu.enter()
        with _as_device_errors():
            self._runtime = trt.Runtime(self.errors)

    @_as_device_errors()
    def build(self, model: bytes, ranges: Sequence[ShapeRange]) -> bytes:
        """Return an engine that computes in the types that the ONNX graph names."""
        self.gpu.enter()
        builder = trt.Builder(self.errors)
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = trt.OnnxParser(network, self.errors)
        if not parser.parse(model):
            cause = parser.get_error(0).desc() if parser.num_errors else "no cause given"
            raise DeviceError(f"TensorRT cannot read the model: {cause}")
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)  # FP32 is the last resort, so it must be exact.
        config.max_aux_streams = 0
        for shapes in ranges:
            profile = builder.create_optimization_profile()
            profile.set_shape(network.get_input(0).name, *shapes)
            config.add_optimization_profile(profile)
        return bytes(self.errors.check(builder.build_serialized_network(network, config), "build the engine"))

    def load(self, plan: bytes) -> Any:
        self.gpu.enter()
        return self.errors.check(self._runtime.deserialize_cuda_engine(plan), "load the engine")


@functools.cache
def start_tensorrt() -> TensorRt:
    """There is one for each process, because its logger and runtime must outlive every engine."""
    return TensorRt()


class _Scratch:
    """GPU memory for an engine's activations. Its contexts run one at a time, so they can share it."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, allocate(_owner(self), size)


class _Launch:
    """An engine made ready for one input shape.

    A CUDA graph freezes its context's state and addresses, so each shape has its own of both.
    """

    @_as_device_errors()
    def __init__(
        self, engine: Any, stream: Stream, profile: int, shape: Shape, others: list[_Scratch]
    ) -> None:
        check, self._stream = start_tensorrt().errors.check, stream
        owner = _owner(self)
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._context = context = check(engine.create_execution_context(strategy), "make a context")
        names = {
            engine.get_tensor_mode(name): name
            for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
        }
        given, taken = names[trt.TensorIOMode.INPUT], names[trt.TensorIOMode.OUTPUT]
        check(context.set_optimization_profile_async(profile, stream.handle), "choose a profile")
        check(context.set_input_shape(given, shape), f"take the shape {shape}")
        output_shape = tuple(context.get_tensor_shape(taken))
        if min(output_shape) < 0:
            raise DeviceError("the size of the model's output depends on the picture; export it without NMS")
        size = context.update_device_memory_size_for_shapes()
        self.scratch: _Scratch = next((each for each in others if each.size >= size), None) or _Scratch(size)
        context.set_device_memory(self.scratch.address, self.scratch.size)
        self._input = inputs = Buffer(owner, shape, np.uint8)
        self._output = outputs = Buffer(owner, output_shape, np.float32)
        check(context.set_tensor_address(given, inputs.device), "bind the input")
        check(context.set_tensor_address(taken, outputs.device), "bind the output")

        def enqueue() -> None:
            stream.upload(inputs)
            check(context.execute_async_v3(stream.handle), "run the engine")
            stream.download(outputs)

        enqueue()  # A context finishes preparing in its first run, which must not be recorded.
        stream.wait()
        self._enqueue: Callable[[], None] = stream.record(owner, enqueue)

    def __call__(self, batch: Image) -> Floats:
        self._input.array[...] = batch
        self._enqueue()
        self._stream.wait()
        return self._output.array.copy()


class TensorRtRunner(Runner):
    def __init__(self, name: str, plan: bytes, ranges: Sequence[ShapeRange]) -> None:
        super().__init__(name, ranges, on_gpu=True)
        self._launches: dict[tuple[int, Shape], _Launch] = {}  # The one used longest ago comes first.
        self._engine = start_tensorrt().load(plan)
        self._stream = Stream(_owner(self))

    def run_batch(self, batch: Image, profile: int = 0) -> Floats:
        start_tensorrt().gpu.enter()
        key = profile, batch.shape
        if (launch := self._launches.pop(key, None)) is None:
            if len(self._launches) == MAX_SHAPES:
                del self._launches[next(iter(self._launches))]
            launch = _Launch(
                self._engine, self._stream, *key, [each.scratch for each in self._launches.values()]
            )
        self._launches[key] = launch
        return launch(batch)

    def forget_shapes(self) -> None:
        self._launches.clear()


def _owner(holder: object) -> ExitStack:
    """Return a stack of GPU resources that is closed, in whichever thread, when `holder` is dropped."""
    owner, gpu = ExitStack(), start_tensorrt().gpu

    def release() -> None:
        gpu.enter()
        owner.close()

    weakref.finalize(holder, release).atexit = False
    return owner
