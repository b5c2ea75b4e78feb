"""Lets a camera sleep while nothing moves, and wakes it so that no part of a cow's path is lost.

In light sleep frames are decoded, but the detector gets only one now and then. In deep sleep packets
are held back since the last key frame, and are decoded only if a look shows a change.
"""

import math
from collections.abc import Iterable, Iterator

from coatprint.arrays import Image
from coatprint.frame import Frame
from coatprint.video import activity
from coatprint.video.decoding import Calm, Decoder, Feed, Packet
from coatprint.video.ffmpeg import Scout

SETTLE_SECONDS = 1.0  # Awake after the last change.
HEARTBEAT_SECONDS = 4.2  # The detector has a look this often, for the camera's health and a resting cow.
MAX_KEY_SECONDS = 4.1  # With more, waking would take too long.
MAX_HELD_PACKETS = 600
GLIMPSE_SECONDS = 1.0
RUNNING = 3.0  # Torso lengths a second.
_SLACK = 0.02  # Seconds. A live frame's time shifts a little while it is held.


class Gate:
    """Chooses the frames that are worth a detector's time."""

    def __init__(self) -> None:
        self._before: Frame | Image | None = None  # A busy camera's frames are never sampled.
        self._stirred = self.admitted = -math.inf

    def is_due(self, time: float) -> bool:
        return time - self.admitted > HEARTBEAT_SECONDS

    def admits(self, frame: Frame, calm: Calm | None, next_in: float) -> bool:
        """`next_in` are the seconds until the next frame."""
        if calm is None:
            self._before = frame
        elif self.notices(frame.time, samples := activity.samples_of(frame, calm), calm) or (
            self.is_due(frame.time + next_in)
        ):
            self._before = samples
        elif frame.time - self._stirred >= SETTLE_SECONDS:
            return False
        self.admitted = frame.time
        return True

    def notices(self, time: float, samples: Image, calm: Calm) -> bool:
        """Wake up if the picture has changed. All frames before it will then be admitted too."""
        if isinstance(self._before, Frame):
            self._before = activity.samples_of(self._before, calm)
        if changed := activity.has_changed(samples, self._before, calm):
            self._stirred = max(self._stirred, time)
        return changed


class Sleeper(Decoder):
    """Without a `scout` it sleeps only lightly."""

    def __init__(self, decoder: Decoder, scout: Scout | None, feed: Feed) -> None:
        self._decoder, self._scout, self._feed = decoder, scout, feed
        self._gate = Gate()
        self._longest = MAX_KEY_SECONDS if scout and scout.can_glimpse else GLIMPSE_SECONDS + _SLACK
        self._key: Packet | None = None  # The last key frame, until a change has shown since it.
        self._held: list[tuple[Packet, float]] = []
        self._last_key: float | None = None
        self._looked, self._key_frames = -math.inf, 0
        self._scouted: Image | None = None  # That key frame's samples, in deep sleep.
        self._motion = activity.Motion()
        self._refused: Frame | None = None  # The last frame, if the gate refused it.

    def decode(self, packet: Packet, seconds: float | None) -> Iterator[Frame]:
        calm = self._feed.demand.calm(self._feed.camera) if self._scout else None
        self.has_woken = False
        if not packet.size:  # It ends the stream.
            yield from self._end()
        elif seconds is not None and packet.is_keyframe:
            interval = 0 if self._last_key is None else seconds - self._last_key
            self._key, self._last_key = packet if interval <= self._longest else None, seconds
            if calm and self.is_asleep and (frame := self._scout_key_frame(calm)):
                assert self._scouted is not None
                if not self._gate.notices(frame.time, self._scouted, calm):
                    self._held, self._looked = [(packet, seconds)], seconds
                    self._key_frames += 1
                    yield from self._admitted([frame], interval)
                    self.is_asleep = True
                    return
                self._key = None
        elif seconds is not None and calm and self._sleeps_through(packet, seconds, calm):
            self._held.append((packet, seconds))
            return
        yield from self._wake()
        yield from self._admitted(self._decoder.decode(packet, seconds))

    def finish(self) -> Iterator[Frame]:
        yield from self._end()
        yield from self._admitted(self._decoder.finish())
        if self._refused:  # A resting cow was there to the end.
            yield self._refused

    def close(self) -> None:
        self._decoder.close()

    def _scout_key_frame(self, calm: Calm) -> Frame | None:
        assert self._scout
        feed, frame = self._feed, None
        if self._key and self._last_key is not None:
            frame = self._scout.key_frame(self._key, feed.camera, feed.time_of(self._last_key))
        if frame is None:
            self._key = None
            return None
        self._scouted = activity.samples_of(frame := frame.with_aspect(feed.aspect), calm)
        return frame

    def _sleeps_through(self, packet: Packet, seconds: float, calm: Calm) -> bool:
        if not self._held:
            if not (self.is_asleep and self._scout_key_frame(calm)):
                return False
            self._looked = seconds
        assert self._scouted is not None
        if not self._gate.is_due(self._feed.time_of(seconds)) and len(self._held) < MAX_HELD_PACKETS:
            # A running cow could cross the picture's short side between two key frames.
            height, width = self._scouted.shape
            crossing = (min(1, height / width) / calm.torso_length[1] + 0.5) / RUNNING
            if seconds - self._looked < min(GLIMPSE_SECONDS, crossing) - _SLACK:
                return True
            self._looked = seconds
            if not self._glimpses_motion([*self._held[-3:], (packet, seconds)], calm):
                return True
        self._key = None
        return False

    def _glimpses_motion(self, latest: list[tuple[Packet, float]], calm: Calm) -> bool:
        assert self._scout
        assert self._scouted is not None
        # In poor light a camera repeats pictures, and a repeat is a small packet that shows no motion.
        recent = [packet for packet, when in latest if latest[-1][1] - when < 0.15 and not packet.is_keyframe]
        frame = (
            self._scout.glimpse(self._key, max(recent, key=lambda each: each.size))
            if self._key and recent
            else None
        )
        samples = activity.samples_of(frame.with_aspect(self._feed.aspect), calm) if frame else None
        if samples is None or samples.shape != self._scouted.shape:
            return True
        return self._motion.shows(samples, self._scouted, calm)

    def _end(self) -> Iterator[Frame]:
        calm = self._feed.demand.calm(self._feed.camera)
        if calm and not calm.cows and self._held and not self._glimpses_motion(self._held[-4:], calm):
            self._held = []
        yield from self._wake()

    def _wake(self) -> Iterator[Frame]:
        held, self._held, since = self._held, [], self._gate.admitted + _SLACK
        for packet, seconds in held:
            self.has_woken = True
            yield from self._admitted(
                each for each in self._decoder.decode(packet, seconds) if each.time > since
            )

    def _admitted(self, frames: Iterable[Frame], next_in: float = 0) -> Iterator[Frame]:
        feed = self._feed
        for frame in frames:
            frame = frame.with_aspect(feed.aspect)
            self.is_asleep = not self._gate.admits(frame, feed.demand.calm(feed.camera), next_in)
            self._refused = frame if self.is_asleep else None
            if not self.is_asleep:
                yield frame
        self.pictures, self.damaged = self._decoder.pictures + self._key_frames, self._decoder.damaged
