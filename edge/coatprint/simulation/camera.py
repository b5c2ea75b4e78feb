"""Turns light into what a cheap camera delivers."""

from dataclasses import dataclass

import cv2
import numpy as np

from coatprint.arrays import Floats, Image, Rng
from coatprint.simulation.noise import log_uniform


@dataclass(frozen=True)
class Sensor:
    exposure: float = 1.0
    gamma: float = 2.2
    haze: float = 0.0
    infrared: bool = False
    blur: float = 0.0  # Defocus, in pixels.
    smear: int = 1  # Motion blur, in pixels.
    sharpening: float = 0.0
    noise: float = 1.0
    jpeg_quality: int | None = None


def random_sensor(rng: Rng, light: Floats) -> Sensor:
    """Return a camera that has set its exposure for this scene, well or badly."""
    error = rng.choice(
        (log_uniform(rng, 0.04, 0.5), log_uniform(rng, 0.6, 2), rng.uniform(2, 6)), p=(0.17, 0.73, 0.1)
    )
    return Sensor(
        exposure=float(error * (0.2 / light[::4, ::4].mean()) ** 0.6),
        gamma=rng.uniform(1.4, 2.6),
        haze=log_uniform(rng, 0.002, 0.05) if rng.random() < 0.3 else 0,
        infrared=rng.random() < 0.25,
        blur=rng.uniform(0.4, 1.2) if rng.random() < 0.3 else 0,
        smear=int(rng.integers(2, 5)) if rng.random() < 0.12 else 1,
        sharpening=rng.uniform(0, 1) if rng.random() < 0.3 else 0,
        noise=log_uniform(rng, 0.3, 4),
        jpeg_quality=int(rng.integers(35, 95)) if rng.random() < 0.4 else None,
    )


def photograph(rng: Rng, light: Floats, sensor: Sensor) -> Image:
    """Return the BGR picture that this sensor makes of a scene in linear light."""
    if sensor.infrared:
        # Red and brown hair reflect near infrared well, so they turn pale.
        light = cv2.transform(light, np.array([[0.1, 0.2, 0.7]]))
    if sensor.blur:
        light = cv2.GaussianBlur(light, (0, 0), sensor.blur)
    if sensor.smear > 1:
        light = cv2.blur(light, (sensor.smear, 1))
    picture = cv2.pow(np.clip((light + sensor.haze) * sensor.exposure, 1e-5, 1), 1 / sensor.gamma) * 255
    if sensor.sharpening:
        picture += sensor.sharpening * (picture - cv2.GaussianBlur(picture, (0, 0), 1.2))
    grain = rng.standard_normal(picture.shape[:2], np.float32) * sensor.noise
    image: Image = cv2.convertScaleAbs(picture + (grain if sensor.infrared else cv2.merge([grain] * 3)))
    if sensor.infrared:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    if sensor.jpeg_quality:
        _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, sensor.jpeg_quality])
        image = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return image


def retoned(rng: Rng, image: Image) -> Image:
    """Return the picture as a camera with another tone curve would have taken it."""
    curve = np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.2)) * 255 * np.exp(rng.normal(0, 0.15))
    toned: Image = np.clip(curve, 0, 255).round().astype(np.uint8)[image]
    return toned
