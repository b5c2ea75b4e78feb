"""Writes pictures as a recording like an IP camera's."""

from collections.abc import Iterable
from pathlib import Path

import av

from coatprint.arrays import Image
from coatprint.times import format_time


def write_recording(
    path: Path, pictures: Iterable[Image], fps: int, start: float | None, codec: str = "libx264"
) -> None:
    """Encode BGR pictures with no B-frames and a key frame every second."""
    with av.open(str(path), "w") as container:
        if start is not None:
            container.metadata["creation_time"] = format_time(start)
        options = {"preset": "superfast", "crf": "25", "g": str(fps), "bf": "0"}
        if codec == "libx265":
            options["x265-params"] = "log-level=none:open-gop=0"
        stream = container.add_stream(codec, fps, options=options)
        assert isinstance(stream, av.VideoStream)
        for index, picture in enumerate(pictures):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="bgr24")))
        container.mux(stream.encode())
