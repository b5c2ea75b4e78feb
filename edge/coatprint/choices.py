"""The values of settings that are also flags. This imports nothing slow, so that `--help` stays quick."""

from typing import Literal

Device = Literal["auto", "cpu", "cuda", "tensorrt"]
Decoding = Literal["auto", "software", "nvdec", "jetson", "gstreamer"]
RecordedType = Literal["sighting", "cow", "merge", "correction"]
CameraState = Literal[
    "connecting", "unreachable", "login_refused", "waiting_for_key_frame", "stalled", "frozen", "too_dark",
    "overloaded", "healthy", "idle", "stopped",
]  # fmt: skip
