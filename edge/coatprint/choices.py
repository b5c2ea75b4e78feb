"""The values of settings that are also flags. This imports nothing slow, so that `--help` stays quick."""

from typing import Literal

Device = Literal["auto", "cpu", "cuda", "tensorrt"]
Decoding = Literal["auto", "software", "nvdec", "jetson", "gstreamer"]
