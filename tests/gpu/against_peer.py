"""Frames a second of coatprint and of the usual do-it-yourself stack, on the same GPU and runner.

The peer reads with OpenCV, runs YOLO26n-OBB at 5 Hz and a ResNet18 on every torso. It pays for no
post-processing, tracking or storing, its torsos come from the simulator's truth, and they share a batch.
Neither side's start-up is counted. Exits with 1 if coatprint is not twice as fast.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from nvidia_box import DECODER, DEVICES

from coatprint.benchmark import FPS, film_busy_lane, time_cameras
from coatprint.config import Camera, Settings
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.models.loading import load_models
from coatprint.models.shelf import Install
from coatprint.video.decoders import Decoders
from coatprint_export.exporting import export

TARGET, ROUNDS, HZ = 2.0, 3, 5
SPEC = """
detector = { output = "yolo-obb", classes = [0] }
embedder = { colour = "rgb", mean = 0, std = 1 }
"""


def peer_speed(video, torsos, detector, embedder):
    started = time.perf_counter()
    capture, frames = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1]), 0
    while capture.grab():
        if frames % (FPS // HZ) == 0:
            picture = capture.retrieve()[1]
            detector(cv2.resize(picture, (640, 384))[None])
            if torsos[frames]:
                embedder(
                    np.stack([cv2.resize(picture[:264, :568], (128, 128)) for _ in range(torsos[frames])])
                )
        frames += 1
    return frames / (time.perf_counter() - started)


def compare(device, decoders, peer, video, torsos):
    settings = Settings(device=device)
    models = load_models(settings, Install())
    runners = [Devices(device, settings.engines).load(peer, spec) for spec in peer.manifest.specs.values()]
    rounds = [
        (
            FPS * time_cameras(settings, models, decoders, Camera(source=video), 1).speed,
            peer_speed(video, torsos, *runners),
        )
        for _ in range(1 + ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))  # The first round warms up.
    return {
        "device": models.device,
        "decoder": decoders.name,
        "peer_devices": [runner.name for runner in runners],
        "frames_a_second": round(ours),
        "peer_frames_a_second": round(theirs),
        "times_faster": round(ours / theirs, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the folder that make-peer.sh wrote")
    parser.add_argument("--device", action="append")
    parser.add_argument("--decoder", default=DECODER)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    decoders, bundle = Decoders(options.decoder), options.peer / "bundle"
    with tempfile.TemporaryDirectory() as name:
        video, spec = Path(name) / "lane.mp4", Path(name) / "spec.toml"
        if not bundle.exists():
            spec.write_text(SPEC)
            files = {
                "detector": options.peer / "yolo26n-obb.onnx",
                "embedder": options.peer / "resnet18.onnx",
            }
            print(*export([], files, spec, bundle, None, False), sep="\n", file=sys.stderr)
        torsos = film_busy_lane(video, 1440, cows=15)
        results = [
            compare(each, decoders, Bundle.open(bundle), video, torsos) for each in options.device or DEVICES
        ]
    print(*map(json.dumps, results), sep="\n")
    return any(result["times_faster"] < TARGET for result in results)


if __name__ == "__main__":
    sys.exit(main())
