"""Real photos to mix into simulated floors, so that natural detail alone never looks like a cow."""

import functools

import cv2
import skimage.data

from coatprint.arrays import Image

# All are in scikit-image's wheel, and are CC0 or in the public domain by its documentation.
PHOTOS = ("brick", "grass", "gravel", "astronaut", "camera", "chelsea", "coffee", "rocket", "text")


@functools.cache
def open_textures() -> tuple[Image, ...]:
    photos = [getattr(skimage.data, name)() for name in PHOTOS]
    greys = [cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY) if photo.ndim == 3 else photo for photo in photos]
    return (*greys, *map(cv2.pyrDown, greys))
