"""The few CUDA driver calls that TensorRT needs around it, through NVIDIA's `cuda-bindings`.

The driver API needs only the driver's own library, so one wheel suits any CUDA toolkit.
"""

import ctypes
import logging
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import DTypeLike

from coatprint.arrays import Floats
from coatprint.inference.runner import DeviceError, Shape

log = logging.getLogger(__name__)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Each driver call returns its status, and then its result if it has one."""
    status, *result = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return result[0] if result else None


class Gpu:
    """The first GPU that CUDA_VISIBLE_DEVICES shows, in the context that TensorRT also uses."""

    def __init__(self) -> None:
        try:
            _call(driver.cuInit, 0)
        except RuntimeError:
            raise DeviceError("the NVIDIA driver is not installed") from None
        device = _call(driver.cuDeviceGet, 0)
        self.name: str = _call(driver.cuDeviceGetName, 256, device).split(b"\0")[0].decode().strip()
        attributes = driver.CUdevice_attribute
        major, minor, processors = (
            _call(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                attributes.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )
        )
        # All Jetson Orins have one name, and differ in their processors.
        self.kind = f"{self.name}, sm_{major}{minor}, {processors} processors"
        # Waiting then sleeps and does not spin. FFmpeg shares the context only with this flag.
        _call(driver.cuDevicePrimaryCtxSetFlags, device, int(driver.CUctx_flags.CU_CTX_SCHED_BLOCKING_SYNC))
        self._context = _call(driver.cuDevicePrimaryCtxRetain, device)

    def enter(self) -> None:
        """Each thread must do this before any other call."""
        _call(driver.cuCtxSetCurrent, self._context)


def allocate(owner: ExitStack, size: int) -> int:
    address = _call(driver.cuMemAlloc, max(1, size))
    owner.callback(driver.cuMemFree, address)
    return int(address)


class Buffer:
    """A pinned array on the host, and its twin on the GPU. Closing `owner` frees both."""

    def __init__(self, owner: ExitStack, shape: Shape, dtype: DTypeLike) -> None:
        self.size = math.prod(shape) * np.dtype(dtype).itemsize
        self.device = allocate(owner, self.size)
        self.host = int(_call(driver.cuMemHostAlloc, self.size, 0))
        owner.callback(driver.cuMemFreeHost, self.host)
        memory = (ctypes.c_uint8 * self.size).from_address(self.host)
        self.array: Floats = np.frombuffer(memoryview(memory), dtype).reshape(shape)


class Stream:
    def __init__(self, owner: ExitStack) -> None:
        self._stream = _call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        owner.callback(driver.cuStreamDestroy, self._stream)
        self.handle = int(self._stream)

    def upload(self, buffer: Buffer) -> None:
        _call(driver.cuMemcpyHtoDAsync, buffer.device, buffer.host, buffer.size, self._stream)

    def download(self, buffer: Buffer) -> None:
        _call(driver.cuMemcpyDtoHAsync, buffer.host, buffer.device, buffer.size, self._stream)

    def wait(self) -> None:
        _call(driver.cuStreamSynchronize, self._stream)

    def record(self, owner: ExitStack, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Return a function that enqueues the same work as one CUDA graph, where that is possible."""
        # In this mode the cameras' threads may go on using the GPU meanwhile.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        _call(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            try:
                enqueue()
            finally:
                graph = _call(driver.cuStreamEndCapture, self._stream)
                owner.callback(driver.cuGraphDestroy, graph)
            executable = _call(driver.cuGraphInstantiate, graph, 0)
        except DeviceError as error:  # A model with loops or conditions cannot be recorded.
            log.warning("This model runs without a CUDA graph, which is slower (%s).", error)
            return enqueue
        owner.callback(driver.cuGraphExecDestroy, executable)
        return lambda: _call(driver.cuGraphLaunch, executable, self._stream)
