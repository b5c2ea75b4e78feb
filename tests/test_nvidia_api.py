"""The stand-ins offer nothing that NVIDIA's packages lack, so whatever runs on them calls the real API.

Each package is downloaded and imported. TensorRT's bindings need its libraries, of several gigabytes, only
to make objects, so empty ones take their place.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from servers import program

STANDINS = Path(__file__).parent / "standins"
ENTRY_POINTS = (
    "createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL "
    "createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry "
    "getNvOnnxParserVersion getPluginRegistry initLibNvInferPlugins"
)
COMPARISON = r"""
import enum, importlib, inspect, re, runpy, sys

real = importlib.import_module(sys.argv[1])
sys.modules.update({name: type(sys)(name) for name in ("onnx", "onnxruntime", "numpy")})
if "cuda" not in sys.modules:
    sys.path.append(sys.argv[3])
standin = runpy.run_path(sys.argv[2])

def accepts(function, names):
    # Both kinds of binding put each overload's signature in the docstring.
    for signature in re.findall(rf"^\W*(?:\d\. )?{function.__name__}\((.*)\)", function.__doc__, re.M):
        parts = [re.sub(r"<.*>|\[.*\]", "", part) for part in signature.split(", ")]
        given = [re.split(r":| =", part)[0].split()[-1] for part in parts]
        if given[: len(names)] == names and all("=" in part for part in parts[len(names) :]):
            return True
    return False

def compare(ours, theirs, name):
    if inspect.isfunction(ours):
        names = list(inspect.signature(ours).parameters)
        assert accepts(theirs, names), f"{name}{names} is not in: {theirs.__doc__[:400]}"
    elif inspect.isclass(ours):
        members = ours.__members__ if issubclass(ours, enum.Enum) else vars(ours)
        for key, member in members.items():
            if key == "__init__" and not issubclass(ours, enum.Enum) or not key.startswith("_"):
                compare(member, getattr(theirs, key), f"{name}.{key}")
    print(name)

for name, thing in standin.items():
    is_api = inspect.isclass(thing) or re.match("cu[A-Z]", name)
    if is_api and not name.startswith("_"):
        compare(thing, getattr(real, name), name)
"""


def compare(folder, requirement, module, standin):
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--target", folder, requirement]
    subprocess.run(install, check=True, capture_output=True)
    result = subprocess.run(
        [sys.executable, "-S", "-c", COMPARISON, module, STANDINS / standin, STANDINS],
        env=os.environ | {"PYTHONPATH": str(folder), "LD_LIBRARY_PATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


# TensorRT 10 has no build for the latest Python, so it is checked in the run on JetPack 6's.
@pytest.mark.parametrize(
    "version", ["10.3.0", "10.16.1.11"] if sys.version_info < (3, 13) else ["11.4.0.106"]
)
def test_every_tensorrt_call_exists_with_these_arguments(tmp_path, version):
    (tmp_path / "empty.c").write_text("".join(f"void {name}(void) {{}}" for name in ENTRY_POINTS.split()))
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        file = tmp_path / f"lib{library}.so.{version[:2]}"
        subprocess.run([program("cc"), "-shared", "-o", file, tmp_path / "empty.c"], check=True)
    checked = compare(tmp_path, f"tensorrt-cu12-bindings=={version}", "tensorrt_bindings", "tensorrt.py")
    assert {"IExecutionContext.execute_async_v3", "ILogger.Severity.ERROR", "Builder.__init__"} < set(checked)


@pytest.mark.parametrize("version", ["12.9.4" if sys.version_info < (3, 13) else "13.1.1"])
def test_every_cuda_call_exists_with_these_arguments(tmp_path, version):
    checked = compare(
        tmp_path, f"cuda-bindings=={version}", "cuda.bindings.driver", "cuda/bindings/driver.py"
    )
    assert {"cuGraphInstantiate", "CUstream_flags.CU_STREAM_NON_BLOCKING"} < set(checked)
