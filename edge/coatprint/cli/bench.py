"""`coatprint bench`."""

import argparse
import json
import logging
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import cv2

from coatprint.benchmark import FPS, Timing, film_busy_lane, time_cameras
from coatprint.config import MAX_CAMERAS, Camera, load_settings, torso_length_flag
from coatprint.cores import CORES
from coatprint.errors import CoatprintError
from coatprint.models.loading import load_models
from coatprint.models.shelf import active_in
from coatprint.opening import open_decoders

log = logging.getLogger(__name__)

LOAD = 0.5  # The rest is for reading the network, hand-off among many cameras, and bursts of cows.
WARM_UP_SECONDS = 4.0
CROWD_SECONDS = 20.0


def main(options: argparse.Namespace) -> None:
    settings = load_settings(
        options.config, **{name: getattr(options, name) for name in ("models", "state", "device", "decoder")}
    )
    torso_length = torso_length_flag(options.torso_length)
    if options.torso_length and not options.video:
        raise CoatprintError("--torso-length describes your own camera. Give its recording with --video.")
    if options.video and not options.video.is_file():
        raise CoatprintError(f"{options.video} is not a file. Give --video a recording.")
    # A Jetson's video library prints to standard output, so the report gets that to itself.
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    cv2.setNumThreads(1)
    decoders = open_decoders(settings)
    models = load_models(settings, active_in(settings.state))
    crowd = min(max(CORES, 4), 16)
    with tempfile.TemporaryDirectory() as folder:
        if (video := options.video) is None:
            log.info(
                "Filming a simulated lane full of cows, at %dp and %d frames a second.", options.height, FPS
            )
            film_busy_lane(video := Path(folder) / "lane.mp4", options.height)
        camera = Camera(source=video, torso_length=torso_length)
        time_cameras(settings, models, decoders, camera, crowd, WARM_UP_SECONDS)
        log.info("Timing one camera, and then %d at once.", crowd)
        alone = time_cameras(settings, models, decoders, camera, 1)
        together = time_cameras(settings, models, decoders, camera, crowd, CROWD_SECONDS)
    if not alone.stopwatch.items["embed"]:
        log.warning("No cow was seen whole, so a busy lane will cost more than this. Check --torso-length.")
    report = {
        "device": models.device,
        "decoder": decoders.name,
        "video": str(options.video or "simulated"),
        "size": alone.size,
        "stages": _stages(alone),
        "cores_for_one_camera": round(alone.cpu_seconds / alone.video_seconds, 3),
        "cameras_timed": crowd,
        "times_real_time": round(together.speed, 1),
        "cameras": min(MAX_CAMERAS, math.floor(LOAD * together.speed)),
    }
    print(json.dumps(report) if options.json else _in_words(report), file=output, flush=True)


def _stages(timing: Timing) -> dict[str, dict[str, float]]:
    watch = timing.stopwatch
    # One camera is decoded in the thread that analyses it, so that is what the other stages leave.
    seconds = {"decode": timing.wall_seconds - sum(watch.seconds.values()), **watch.seconds}
    items = {"decode": watch.items["scale"], **watch.items}
    return {
        stage: {
            "ms_each": round(1000 * spent / max(1, items[stage]), 3),
            "each_second": round(items[stage] / timing.video_seconds, 1),
            "ms_a_second": round(1000 * spent / timing.video_seconds, 2),
        }
        for stage, spent in seconds.items()
    }


def _in_words(report: dict[str, Any]) -> str:
    rows = (
        f"{stage:<8}{row['ms_each']:>9.2f}{row['each_second']:>16.1f}{row['ms_a_second']:>22.1f}"
        for stage, row in report["stages"].items()
    )
    return "\n".join(
        [
            f"Device: {report['device']}. Decoder: {report['decoder']}.",
            "Video: {}, {}x{}.\n".format(report["video"], *report["size"]),
            f"{'stage':<8}{'ms each':>9}{'times a second':>16}{'ms a second of video':>22}",
            *rows,
            f"\nOne camera takes {report['cores_for_one_camera']:.2f} cores.",
            f"{report['cameras_timed']} at once gave {report['times_real_time']} seconds of video a second.",
            f"This box can carry {report['cameras']} such cameras, at {LOAD:.0%} load.",
        ]
    )
