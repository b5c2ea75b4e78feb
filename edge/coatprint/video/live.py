"""RTSP cameras. Each has a thread that reconnects for ever and offers only its newest frame."""

import errno
import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Literal

import av

from coatprint.address import Address
from coatprint.config import Camera
from coatprint.frame import Frame
from coatprint.video.batching import Batcher
from coatprint.video.decoders import Decoders
from coatprint.video.decoding import DecoderError, Feed, Needs, all_frames, stamp_of

log = logging.getLogger(__name__)

TIMEOUTS = (10.0, 5.0)  # Seconds to open a stream, and to wait for a packet.
RETRY_SECONDS = (0.5, 8.0)  # The first and the longest wait.
LOGIN_RETRY_SECONDS = 600.0  # Cameras lock an account after a few wrong passwords.
MAX_DELAY = 1.0  # A frame older than this is not analysed.
CATCH_UP_SECONDS = 1.0  # If decoding has not caught up by then, packets are dropped up to a key frame.
MAX_SECONDS_BEHIND = 10.0  # If that does not help either, a new connection clears the backlog.
MAX_SECONDS_WITHOUT_PICTURE = 60.0
CLOCK_DRIFT = 0.002  # How much slower than ours a camera's clock may run.

State = Literal["connecting", "online", "offline", "login_refused"]


@dataclass(frozen=True)
class Health:
    state: State
    detail: str = ""


class StreamClock:
    """Maps a stream's timestamps to the monotonic clock.

    The packet that arrived soonest fixes the offset, so a burst after a stall keeps its spacing.
    """

    def __init__(self) -> None:
        self._offset = math.inf
        self._stamp = -math.inf

    def observe(self, stamp: float, arrival: float) -> float:
        """Return how late this packet is."""
        if stamp < self._stamp - MAX_DELAY:  # Timestamps wrapped or began again.
            self._offset, self._stamp = math.inf, -math.inf
        elapsed = min(max(stamp - self._stamp, 0), 1)
        self._offset = min(self._offset + CLOCK_DRIFT * elapsed, arrival - stamp)
        self._stamp = max(stamp, self._stamp)
        return arrival - self.captured(stamp)

    def captured(self, stamp: float) -> float:
        return stamp + self._offset


class LiveCameras:
    def __init__(
        self, cameras: Mapping[str, Camera], hz: float, decoders: Decoders, needs: Needs = all_frames
    ) -> None:
        addresses = {
            name: (camera.sign(camera.source), camera)
            for name, camera in cameras.items()
            if isinstance(camera.source, Address)
        }
        self.health = {name: Health("connecting") for name in addresses}
        self._hz, self._decoders, self._needs = hz, decoders, needs
        self._batcher = Batcher(hz, needs)
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._keep_reading, args=(name, *where), name=name, daemon=True)
            for name, where in addresses.items()
        ]
        for thread in self._threads:
            thread.start()

    def take(self, timeout: float) -> list[Frame]:
        """Return the newest frame of each camera that has one, waiting this long for the first."""
        online = [name for name, health in self.health.items() if health.state == "online"]
        return self._batcher.take(timeout, online)

    def close(self) -> None:
        # Only its own thread may close a stream. One that hangs is left for the process's exit.
        self._stopping.set()
        deadline = time.monotonic() + 1
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _keep_reading(self, name: str, address: Address, camera: Camera) -> None:
        wait = RETRY_SECONDS[0]
        while True:
            try:
                health = Health("offline", self._read(name, address, camera))
            except av.FFmpegError as error:
                health = _diagnose(error, address)
            except DecoderError as error:
                health = Health("offline", str(error))
            except Exception as error:  # A camera must come back whatever went wrong.
                log.exception("camera %s: reading failed.", name)
                health = Health("offline", f"{type(error).__name__} while reading. Trying again.")
            if self._stopping.is_set():
                return
            wait = (
                RETRY_SECONDS[0] if self.health[name].state == "online" else min(2 * wait, RETRY_SECONDS[1])
            )
            self.health[name] = health
            if self._stopping.wait(LOGIN_RETRY_SECONDS if health.state == "login_refused" else wait):
                return

    def _read(self, name: str, address: Address, camera: Camera) -> str:
        """Read one connection to its end, and return why it ended."""
        clock = StreamClock()

        def captured(stamp: float | None) -> float:
            return time.monotonic() if stamp is None else min(time.monotonic(), clock.captured(stamp))

        feed = Feed(name, self._hz, camera.torso_length[0], captured, _wall_time, self._needs)
        with (
            av.open(address.url_with_login(), options=_options(camera), timeout=TIMEOUTS) as container,
            ExitStack() as stack,
        ):
            if not container.streams.video or container.streams.video[0].codec_context is None:
                return f"{address} sends no video. Check the stream's path; trying again."
            stream = container.streams.video[0]
            decoder = stack.enter_context(closing(self._decoders.open(stream, feed)))
            behind_since: float | None = None
            needs_key_frame, pictured, pictures = False, time.monotonic(), 0
            for packet in container.demux(stream):
                now = time.monotonic()
                if self._stopping.is_set():
                    break
                if now - pictured > MAX_SECONDS_WITHOUT_PICTURE:
                    return f"{address} sends no picture that decodes. Is it encrypted? Trying again."
                if (stamp := stamp_of(stream, packet)) is not None:
                    behind_since = (behind_since or now) if clock.observe(stamp, now) > MAX_DELAY else None
                behind = now - (behind_since or now)
                if behind > MAX_SECONDS_BEHIND:
                    return f"{address} keeps falling behind. Check its network; connecting again."
                if behind > CATCH_UP_SECONDS or (needs_key_frame and not packet.is_keyframe):
                    needs_key_frame = True
                    continue
                if needs_key_frame:
                    stack.close()
                    decoder = stack.enter_context(closing(self._decoders.open(stream, feed)))
                    needs_key_frame, pictures = False, 0
                for frame in decoder.decode(packet, None if stamp is None else clock.captured(stamp)):
                    if behind_since is None:
                        self._offer(frame)
                if decoder.pictures > pictures:
                    pictured, pictures = now, decoder.pictures
        return f"{address} closed the stream. Trying again."

    def _offer(self, frame: Frame) -> None:
        self.health[frame.camera] = Health("online")
        self._batcher.offer(frame)


def _wall_time(monotonic: float) -> float:
    return monotonic + time.time() - time.monotonic()


def _options(camera: Camera) -> dict[str, str]:
    return {
        "rtsp_transport": camera.transport,
        "allowed_media_types": "video",
        # By default FFmpeg studies a stream for five seconds before it hands over a frame.
        "analyzeduration": "500000",
        "fpsprobesize": "0",
        "tls_verify": str(int(camera.verify_tls)),  # Its default depends on FFmpeg's version.
    } | ({"ca_file": str(camera.ca_file)} if camera.ca_file else {})


def _diagnose(error: av.FFmpegError, address: Address) -> Health:
    """FFmpeg's own message quotes the URL with its password, so only its short cause is used."""
    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return Health("login_refused", f"{address} refused the login. Check the user and password.")
    if isinstance(error, av.HTTPNotFoundError | av.HTTPBadRequestError):
        return Health("offline", f"{address} has no stream at that path. Check the URL; trying again.")
    if address.scheme == "rtsps" and error.errno == errno.EIO:
        return Health(
            "offline", f"TLS to {address} failed. If its certificate is its own, set ca_file; trying again."
        )
    cause = "timed out" if isinstance(error, av.ExitError) else error.strerror
    return Health("offline", f"no video from {address} ({cause}). Check its address and cable; trying again.")
