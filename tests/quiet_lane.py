"""Recordings of one cow who crosses an empty lane, under all that makes her easy to miss."""

import functools
import math
from dataclasses import dataclass

import av
import cv2
import numpy as np

from barnyard import DAY_1
from coatprint.simulation.cow import random_cow
from coatprint.simulation.lane import Lane, film
from coatprint.times import format_time

FPS = 15
SIZE = (480, 272)


@dataclass(frozen=True)
class Scene:
    codec: str = "libx264"
    key_seconds: float = 2
    speed: float = 1.0
    heading: float = 0
    dark: bool = False  # A black cow, on a floor that is 12 levels brighter than she is.
    flicker: bool = False
    before: float = 6.1  # Seconds of empty lane.
    after: float = 4


@functools.cache
def crossing(speed, heading, dark):
    lane = Lane(SIZE, FPS, speed=speed, heading=heading, infrared=dark, seed=1)
    cow = random_cow(np.random.default_rng(3), 0 if dark else 0.5)
    pictures, truth = zip(*film(np.random.default_rng(1), lane, [cow]), strict=True)
    if dark:
        middle = pictures[len(pictures) // 2][
            SIZE[1] // 2 - 8 : SIZE[1] // 2 + 8, SIZE[0] // 2 - 25 : SIZE[0] // 2
        ]
        texture = cv2.medianBlur(pictures[0], 3) / 6
        floor = (texture - texture.mean() + np.median(middle) + 12).astype(np.uint8)
        pictures = [np.minimum(each, floor) for each in pictures]
    return pictures, [bool(each) for each in truth]


def _lit(picture, seconds):
    """Mains hum rolls down the picture in bands, and a failing lamp pulses over one end of the lane."""
    rows, columns = np.ogrid[: SIZE[1], : SIZE[0]]
    lamp = np.exp(-(((columns - 100) / 250) ** 2) - ((rows - 130) / 250) ** 2)
    gain = 1 + 0.08 * np.sin(rows / 25 + 7 * seconds) + 0.12 * math.sin(11 * seconds) * lamp
    return np.clip(picture * gain[..., None], 0, 255).astype(np.uint8)


def record(path, pictures, codec="libx264", key_seconds=2):
    """Encode like a camera: with noise, a clock, a capped rate, and key frames on a fixed beat."""
    rng = np.random.default_rng(0)
    noise = [rng.normal(0, 3, (*SIZE[::-1], 1)).repeat(3, axis=2).round().astype(np.int8) for _ in range(17)]
    keys = f"keyint={round(key_seconds * FPS)}:scenecut=0:bframes=0:open-gop=0"
    options = {"preset": "superfast", "b": "300k", "maxrate": "300k", "bufsize": "300k"}
    options |= {"x264-params": keys} if codec == "libx264" else {"x265-params": f"{keys}:log-level=none"}
    with av.open(path, "w") as out:
        out.metadata["creation_time"] = format_time(DAY_1)
        stream = out.add_stream(codec, FPS, options, width=SIZE[0], height=SIZE[1])
        for index, picture in enumerate(pictures):
            picture = cv2.add(picture, noise[index % len(noise)], dtype=cv2.CV_8U)
            cv2.putText(picture, f"12:00:{index // FPS:02}", (8, 18), 0, 0.45, (255,) * 3)
            out.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="bgr24")))
        out.mux(stream.encode())
    return path


def record_scene(path, scene):
    """Return the first and last second in which her centre is in view."""
    pictures, in_view = crossing(scene.speed, scene.heading, scene.dark)
    lead = round(scene.before * FPS)
    pictures = [pictures[0]] * lead + list(pictures) + [pictures[0]] * round(scene.after * FPS)
    if scene.flicker:
        pictures = (_lit(each, index / FPS) for index, each in enumerate(pictures))
    record(path, pictures, scene.codec, scene.key_seconds)
    seconds = (lead + np.flatnonzero(in_view)) / FPS
    return seconds[0], seconds[-1]
