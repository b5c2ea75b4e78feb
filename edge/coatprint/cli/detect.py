"""`coatprint detect`."""

import argparse
import functools
import json

import cv2

from coatprint.cli.pictures import read_picture
from coatprint.config import DEFAULT_TORSO_LENGTH, far_and_near, load_settings
from coatprint.errors import CoatprintError
from coatprint.inference.detector import Detector
from coatprint.tracking.geometry import resize


def main(options: argparse.Namespace) -> None:
    try:
        torso_length = far_and_near(
            DEFAULT_TORSO_LENGTH if options.torso_length is None else options.torso_length
        )
    except ValueError as error:
        raise CoatprintError(f"--torso-length: {error}.") from None
    detector = Detector(load_settings(models=options.models).models)
    for name in options.images:
        grey = cv2.cvtColor(read_picture(name), cv2.COLOR_BGR2GRAY)
        scales = detector.scale(functools.partial(resize, grey), (grey.shape[1], grey.shape[0]), torso_length)
        aspect = scales[0].shape[0] / scales[0].shape[1]
        sure = [found for found in detector([scales])[0] if found.score >= detector.spec.sure_score]
        print(
            json.dumps(
                {
                    "image": name,
                    "torsos": [[*found.torso.published(aspect), round(found.score, 3)] for found in sure],
                }
            )
        )
