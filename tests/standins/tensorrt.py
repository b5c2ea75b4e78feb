"""Stands in for TensorRT, which needs a GPU. ONNX Runtime does its arithmetic.

It offers only what coatprint calls, and test_nvidia_api.py holds that against NVIDIA's own packages.
STANDIN_FAULTS lists what goes wrong, as in "fp16:nan fp32:build".
"""

import enum
import json
import os

import numpy as np
import onnx
import onnxruntime
from cuda.bindings import driver

__version__ = os.environ.get("STANDIN_TENSORRT", "10.3.0")

NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
TensorIOMode = enum.Enum("TensorIOMode", ["INPUT", "OUTPUT"])
ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", ["USER_MANAGED"])


def _fails(precision, fault):
    return f"{precision}:{fault}" in os.environ.get("STANDIN_FAULTS", "").split()


class ILogger:
    Severity = enum.Enum("Severity", ["INTERNAL_ERROR", "ERROR"])

    def __init__(self):
        pass

    def log(self, severity, msg):
        raise NotImplementedError


class ITensor:
    name = None


class INetworkDefinition:
    def get_input(self, index):
        tensor = ITensor()
        tensor.name = self._model.graph.input[index].name
        return tensor


class ParserError:
    def desc(self):
        return "uint8 can only be cast"


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._model = model = onnx.load_from_string(model)
        onnx.checker.check_model(model, full_check=True)  # A strongly typed network allows no mixed types.
        readers = {node.op_type for node in model.graph.node if model.graph.input[0].name in node.input}
        self.num_errors = int(readers != {"Cast"})
        return not self.num_errors

    def get_error(self, index):
        return ParserError()


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        assert (np.diff([min, opt, max], axis=0) >= 0).all()
        self._range = [min, max]


class IBuilderConfig:
    max_aux_streams = -1

    def clear_flag(self, flag):
        pass

    def add_optimization_profile(self, profile):
        self._ranges.append(profile._range)


class Builder:
    def __init__(self, logger):
        assert driver.has_context()
        self._logger = logger

    def create_network(self, flags):
        assert flags == 2
        return INetworkDefinition()

    def create_builder_config(self):
        config = IBuilderConfig()
        config._ranges = []
        return config

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        weights = network._model.graph.initializer
        precision = "fp16" if any(each.data_type == onnx.TensorProto.FLOAT16 for each in weights) else "fp32"
        if _fails(precision, "raise"):
            raise TypeError("pybind11::init(): factory function returned nullptr")
        if _fails(precision, "build"):
            return self._logger.log(ILogger.Severity.ERROR, "out of memory")
        header = json.dumps([__version__, precision, config._ranges])
        return memoryview(f"{header}\n".encode() + network._model.SerializeToString())


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        assert driver.has_context()
        header, _, model = serialized_engine.partition(b"\n")
        engine, options = ICudaEngine(), onnxruntime.SessionOptions()
        version, engine._precision, engine._ranges = json.loads(header)
        if version != __version__:
            return self._logger.log(ILogger.Severity.ERROR, "the engine is of another version")
        options.intra_op_num_threads = 1
        engine._session = session = onnxruntime.InferenceSession(model, options)
        engine._names = [session.get_inputs()[0].name, session.get_outputs()[0].name]
        return engine


class ICudaEngine:
    num_io_tensors = 2

    def get_tensor_name(self, index):
        return self._names[index]

    def get_tensor_mode(self, name):
        return list(TensorIOMode)[self._names.index(name)]

    def create_execution_context(self, strategy):
        context = IExecutionContext()
        context._engine, context._addresses, context._prepared = self, {}, False
        return context

    def _compute(self, inputs):
        outputs = self._session.run(None, {self._names[0]: inputs})[0]
        if _fails(self._precision, "nan"):
            return outputs * np.nan
        if _fails(self._precision, "constant"):
            return np.broadcast_to(outputs.mean(axis=(0, 1)), outputs.shape)
        return outputs[[0] * len(outputs)] if _fails(self._precision, "batch") else outputs


class IExecutionContext:
    def set_optimization_profile_async(self, profile_index, stream_handle):
        self._range = self._engine._ranges[profile_index]
        self._is_wrong = profile_index == 1 and _fails(self._engine._precision, "large")
        return True

    def set_input_shape(self, name, shape):
        self._shape, self._prepared = shape, False
        return bool((np.diff([self._range[0], shape, self._range[1]], axis=0) >= 0).all())

    def get_tensor_shape(self, name):
        return (self._shape[0], *self._engine._compute(np.zeros(self._shape, np.uint8)).shape[1:])

    def update_device_memory_size_for_shapes(self):
        return 1024

    def set_device_memory(self, memory, size):
        self._scratch = memory

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def execute_async_v3(self, stream_handle):
        engine, stream = self._engine, driver.streams[stream_handle]
        given, taken = (self._addresses[name] for name in engine._names)
        stream.spoilt = not self._prepared or _fails(engine._precision, "capture")
        self._prepared = True

        def work():
            assert self._scratch in driver.on_gpu
            outputs = engine._compute(np.frombuffer(driver.on_gpu[given], np.uint8).reshape(self._shape))
            np.frombuffer(driver.on_gpu[taken], np.float32)[:] = outputs.ravel() + self._is_wrong

        stream.enqueue(work)
        return driver.has_context()
