"""Metadata as words, and the paper's prompt."""

import bisect
from typing import NamedTuple

TEMPERATURES = ("freezing", "cold", "chilly", "cool", "warm", "hot")
CELSIUS_STEPS = (0, 5, 10, 15, 28)  # Each is the lowest of the next word.
TIMES = ("day", "night")  # These two are in the order of MAAR's codes.
DIRECTIONS = ("front", "back", "left", "right")
KINDS = "TCF"  # temperature, circadian rhythm, face direction


class Words(NamedTuple):
    temperature: str | None = None
    time: str | None = None
    direction: str | None = None

    def only(self, kinds: str) -> "Words":
        return Words(*(word if kind in kinds else None for kind, word in zip(KINDS, self, strict=True)))

    def prompt(self, species: str, individual: str = "") -> str:
        text = f"A photo of {'an' if species[:1].lower() in 'aeiou' else 'a'} {species} {individual}".rstrip()
        if self.temperature:
            text += f" in {self.temperature} temperature"
        if self.direction:
            text += f", with face direction {self.direction}"
        if self.time:
            text += f", captured during the {self.time}"
        return f"{text}."


def temperature_word(celsius: float | None) -> str | None:
    return None if celsius is None else TEMPERATURES[bisect.bisect_right(CELSIUS_STEPS, celsius)]


def direction_word(heading: float | None) -> str | None:
    """A cow who walks down the picture faces a camera that is tilted."""
    return None if heading is None else ("right", "front", "left", "back")[int((heading + 45) % 360 // 90)]
