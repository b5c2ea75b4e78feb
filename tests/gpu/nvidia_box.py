"""What this NVIDIA machine must be able to do."""

from coatprint.video.decoders import JETSON_MARK

# PyPI has no onnxruntime-gpu for a Jetson.
DEVICES, DECODER = (["tensorrt"], "jetson") if JETSON_MARK.exists() else (["tensorrt", "cuda"], "nvdec")
