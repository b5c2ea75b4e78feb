"""Writes simulated cattle whose look depends on the metadata, in MAAR's layout. Each breed is a species.

In the cold the coat is long, dull and dirty, and in the heat it shines. Night is infrared and noisy.
The direction is where the camera stands, and so which side of her it sees.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from coatprint.simulation import barn
from coatprint.simulation.cow import random_cow
from coatprint.simulation.stills import random_crop
from coatprint_training.mfa.photos import papers_split

BLACK = 0.035  # The share of light that it reflects.
# The pigment in BGR against black, and the least and most white.
BREEDS = {
    "Ayrshire": ((1.2, 2.4, 5.0), 0.5, 0.9),
    "Friesian": ((1, 1, 1), 0.05, 0.35),
    "Guernsey": ((2.5, 4.0, 6.0), 0.1, 0.5),
    "Holstein": ((1, 1, 1), 0.35, 0.8),
}
VIEWS = ({"pitch": 0.12}, {"pitch": -0.12}, {"roll": -0.3}, {"roll": 0.3})  # front, back, left, right
# So that the metadata is not lost among the starter's random cameras.
ONE_CAMERA = {
    "exposure": 1,
    "gamma": 2.2,
    "haze": 0,
    "blur": 0,
    "smear": 1,
    "sharpening": 0,
    "jpeg_quality": None,
}
ONE_CAMERA |= {"black_level": 1, "white_level": 0.9}


def write_seasons(out, breeds=tuple(BREEDS), cows=40, pictures=12, pixels=128, seed=0):
    rng = np.random.default_rng(seed)
    floors = [barn.floor(rng, (pixels, 2 * pixels), pixels) for _ in range(2 * cows)]
    for breed in breeds:
        (pigment, *white), records = BREEDS[breed], []
        splits = iter(papers_split(np.repeat(range(cows), pictures).tolist(), range(cows * pictures)))
        for number in range(cows):
            cow = replace(random_cow(rng, rng.uniform(*white)), pigment=BLACK * np.array(pigment, np.float32))
            for count in range(pictures):
                celsius, night, direction = (
                    int(rng.integers(-6, 35)),
                    int(rng.integers(2)),
                    int(rng.integers(4)),
                )
                cold = min(max((20 - celsius) / 25, 0), 1)
                hair = cv2.blur(rng.normal(0, 1, cow.pattern.shape).astype(np.float32), (5, 2))
                fixed = ONE_CAMERA | {
                    "roll": 0,
                    "pitch": 0,
                    "dirt": cold * 0.8,
                    "sheen": 0.005 + 0.15 * (1 - cold) ** 2,
                }
                fixed |= {"infrared": bool(night), "noise": 1 + 5 * night} | VIEWS[direction]
                crop = random_crop(
                    rng, replace(cow, pattern=cow.pattern + 1.5 * cold * hair), floors, pixels, fixed
                )
                (folder := out / breed / (split := next(splits))).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(folder / (name := f"{number}_SIM_{count}.jpg")), crop)
                metadata = {"temperature": celsius, "day_night": night, "face_direction": direction}
                records.append({"img_path": f"{split}\\{name}", "metadata": metadata})
        (out / f"{breed.lower()}.json").write_text(json.dumps({"images": records}))
    return out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    write_seasons(options.out, seed=options.seed)
