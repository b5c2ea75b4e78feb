"""Stands in for a GPU under `cuda.bindings.driver`, with main memory for its own.

It is as strict as the driver where mistakes would otherwise pass: a thread needs the context, work on a
stream happens only when it is waited for, and freed memory cannot be used.
"""

import ctypes
import enum
import functools
import itertools
import os
import threading

CUresult = enum.IntEnum(
    "CUresult",
    ["CUDA_SUCCESS", "CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"],
    start=0,
)
CUdevice_attribute = enum.IntEnum(
    "CUdevice_attribute",
    {
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
    },
)
CUctx_flags = enum.IntEnum("CUctx_flags", {"CU_CTX_SCHED_BLOCKING_SYNC": 4})
CUstream_flags = enum.IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
CUstreamCaptureMode = enum.IntEnum("CUstreamCaptureMode", {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1})

OK = (CUresult.CUDA_SUCCESS,)
on_gpu, pinned, streams, graphs = {}, {}, {}, {}
launches = []
_thread, _handles = threading.local(), itertools.count(1)


class _Stream:
    def __init__(self):
        self.pending, self.recording, self.spoilt = [], None, False

    def enqueue(self, work):
        (self.pending if self.recording is None else self.recording).append(work)


def has_context():
    return getattr(_thread, "context", None) is not None


def _in_context(function):
    @functools.wraps(function)
    def checked(*arguments):
        return function(*arguments) if has_context() else (CUresult.CUDA_ERROR_INVALID_CONTEXT, None)

    return checked


def _new(table, thing):
    table[handle := next(_handles)] = thing
    return *OK, handle


def _allocate(table, size):
    assert size > 0
    memory = ctypes.create_string_buffer(size)
    table[ctypes.addressof(memory)] = memory
    return *OK, ctypes.addressof(memory)


def _copy(stream, targets, target, sources, source, size):
    def work():
        assert min(len(targets[target]), len(sources[source])) >= size
        ctypes.memmove(target, source, size)

    streams[stream].enqueue(work)
    return OK


def _forget(table, key):
    del table[key]
    return OK


def cuInit(Flags):
    return OK


def cuDeviceGet(ordinal):
    return *OK, ordinal


def cuDeviceGetName(length, dev):
    return *OK, (os.environ.get("STANDIN_GPU", "Orin").encode() + b"\0").ljust(length)


def cuDeviceGetAttribute(attrib, dev):
    return *OK, 8


def cuDevicePrimaryCtxSetFlags(dev, flags):
    return OK


def cuDevicePrimaryCtxRetain(dev):
    return *OK, "primary"


def cuCtxSetCurrent(ctx):
    _thread.context = ctx
    return OK


@_in_context
def cuMemAlloc(bytesize):
    return _allocate(on_gpu, bytesize)


@_in_context
def cuMemHostAlloc(bytesize, Flags):
    return _allocate(pinned, bytesize)


@_in_context
def cuMemFree(dptr):
    return _forget(on_gpu, dptr)


@_in_context
def cuMemFreeHost(p):
    return _forget(pinned, p)


@_in_context
def cuStreamCreate(Flags):
    return _new(streams, _Stream())


@_in_context
def cuStreamDestroy(hStream):
    return _forget(streams, hStream)


@_in_context
def cuMemcpyHtoDAsync(dstDevice, srcHost, ByteCount, hStream):
    return _copy(hStream, on_gpu, dstDevice, pinned, srcHost, ByteCount)


@_in_context
def cuMemcpyDtoHAsync(dstHost, srcDevice, ByteCount, hStream):
    return _copy(hStream, pinned, dstHost, on_gpu, srcDevice, ByteCount)


@_in_context
def cuStreamSynchronize(hStream):
    stream = streams[hStream]
    assert stream.recording is None
    while stream.pending:
        stream.pending.pop(0)()
    return OK


@_in_context
def cuStreamBeginCapture(hStream, mode):
    streams[hStream].recording, streams[hStream].spoilt = [], False
    return OK


@_in_context
def cuStreamEndCapture(hStream):
    stream = streams[hStream]
    recording, stream.recording = stream.recording, None
    return (
        (CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None) if stream.spoilt else _new(graphs, recording)
    )


@_in_context
def cuGraphInstantiate(hGraph, flags):
    return _new(graphs, graphs[hGraph])


@_in_context
def cuGraphLaunch(hGraphExec, hStream):
    launches.append(hGraphExec)
    streams[hStream].pending += graphs[hGraphExec]
    return OK


@_in_context
def cuGraphDestroy(hGraph):
    return _forget(graphs, hGraph)


@_in_context
def cuGraphExecDestroy(hGraphExec):
    return _forget(graphs, hGraphExec)
