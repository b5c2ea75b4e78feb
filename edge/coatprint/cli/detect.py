"""`coatprint detect`."""

import argparse
import json
import logging

from coatprint.config import load_settings, torso_length_flag
from coatprint.frame import Still
from coatprint.models.loading import load_detector
from coatprint.models.shelf import active_in
from coatprint.pictures import read_picture

log = logging.getLogger(__name__)


def main(options: argparse.Namespace) -> None:
    torso_length = torso_length_flag(options.torso_length)
    flags = {name: getattr(options, name) for name in ("models", "state", "device")}
    settings = load_settings(options.config, **flags)
    detector = load_detector(settings, active_in(settings.state))
    for name in options.images:
        still = Still(read_picture(name))
        aspect, sure = still.size[1] / still.size[0], detector.sure(still, torso_length)
        torsos = [[*found.torso.published(aspect), round(found.score, 3)] for found in sure]
        print(json.dumps({"image": name, "torsos": torsos}))
    if settings.device == "auto":
        log.info("Device: %s.", detector.runner.name)
