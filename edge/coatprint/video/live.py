"""RTSP cameras. Each has a thread that reconnects for ever and offers only its newest frame."""

import errno
import logging
import math
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import av
from av.container import InputContainer

from coatprint.address import Address
from coatprint.clock import Clock, pause
from coatprint.config import Camera
from coatprint.cores import give_way
from coatprint.frame import Frame
from coatprint.video import logins
from coatprint.video.batching import Batcher
from coatprint.video.decoders import Decoders
from coatprint.video.decoding import ALL_FRAMES, DecoderError, Demand, Feed, stamp_of
from coatprint.video.health import Health, Link, Traffic
from coatprint.video.lateness import MAX_DELAY, Lateness, StreamClock
from coatprint.video.logins import Account
from coatprint.video.sleep import MAX_KEY_SECONDS

log = logging.getLogger(__name__)

TIMEOUTS = (10.0, 5.0)  # Seconds to open a stream, and to wait for a packet.
RETRY_SECONDS = (0.5, 4.0)  # The first and the longest wait.
PROBE_SECONDS = 2.0
HUNG_SECONDS = 90.0  # Looking up a name has no time-out of its own, and may take a minute.
CATCH_UP_SECONDS = 1.0  # If decoding has not caught up by then, packets are dropped up to a key frame.
MAX_SECONDS_BEHIND = 10.0  # If that does not help either, a new connection clears the backlog.
MAX_SECONDS_WITHOUT_PICTURE = 60.0


class LiveCameras:
    def __init__(
        self,
        cameras: Mapping[str, Camera],
        hz: float,
        decoders: Decoders,
        clock: Clock,
        demand: Demand = ALL_FRAMES,
    ) -> None:
        self._batcher, self._stopping = Batcher(hz, demand, clock), threading.Event()
        self.links = {name: Link() for name in cameras}
        accounts: dict[object, Account] = defaultdict(Account)
        self._threads = []
        for name, camera in cameras.items():
            assert isinstance(camera.source, Address)
            address = camera.sign(camera.source)
            account = accounts[replace(address, path="") if address.user else name]
            feed = Feed(
                name, hz, camera.torso_length[0], lambda _: time.monotonic(), clock.at, demand, camera.aspect
            )
            reader = _Reader(
                address, cameras, account, feed, decoders, self._batcher, self.links[name], self._stopping
            )
            self._threads.append(threading.Thread(target=reader.keep_reading, name=name, daemon=True))
        for thread in self._threads:
            thread.start()

    def take(self, timeout: float) -> list[Frame]:
        """Return the newest frame of each camera that has one, waiting this long for the first."""
        return self._batcher.take(
            timeout, [name for name, link in self.links.items() if link.health.has_frames]
        )

    def hung(self) -> list[str]:
        """Return the cameras whose threads are stuck in a library, past all of its time-outs."""
        return [name for name, link in self.links.items() if time.monotonic() - link.alive > HUNG_SECONDS]

    def close(self) -> None:
        # Only its own thread may close a stream. One that hangs is left for the process's exit.
        self._stopping.set()
        deadline = time.monotonic() + 1
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))


@dataclass
class _Reader:
    address: Address
    cameras: Mapping[str, Camera]  # A torso length may be changed in it meanwhile.
    account: Account
    feed: Feed
    decoders: Decoders
    batcher: Batcher
    link: Link
    stopping: threading.Event

    @property
    def camera(self) -> Camera:
        return self.cameras[self.feed.camera]

    def keep_reading(self) -> None:
        give_way(len(self.cameras))  # All cameras wait for the one thread that names cows.
        link, wait = self.link, RETRY_SECONDS[0]
        while not self.stopping.is_set():
            if not self.account.may_try(self.feed.camera):
                link.health = self._refused() if self.account.is_refused(self.feed.camera) else link.health
                pause(self.stopping, RETRY_SECONDS[0])
                continue
            link.alive = time.monotonic()
            health = self._attempt()
            self.account.streaming.discard(self.feed.camera)
            wait = RETRY_SECONDS[0] if link.health.has_frames else min(2 * wait, RETRY_SECONDS[1])
            link.health, link.alive = health, math.inf
            pause(self.stopping, logins.RETRY_SECONDS if health.state == "login_refused" else wait)

    def _attempt(self) -> Health:
        """Read one connection to its end, and return why it ended."""
        try:
            with self._open() as container:
                self.account.streaming.add(self.feed.camera)
                return self._read(container)
        except av.FFmpegError as error:
            return self._diagnose(error)
        except DecoderError as error:
            return Health("stalled", str(error))
        except Exception as error:  # A camera must come back whatever went wrong.
            log.exception("camera %s: reading failed.", self.feed.camera)
            return Health("stalled", f"{type(error).__name__} while reading. Trying again.")

    def _open(self) -> InputContainer:
        was_accepted = None
        try:
            container = av.open(
                self.address.url_with_login(), options=_options(self.camera), timeout=TIMEOUTS
            )
            was_accepted = True
        except av.HTTPUnauthorizedError:
            was_accepted = False
            raise
        finally:
            self.account.tried(self.feed.camera, was_accepted)
        return container

    def _read(self, container: InputContainer) -> Health:
        address, link, clock = self.address, self.link, StreamClock()
        if not container.streams.video or container.streams.video[0].codec_context is None:
            return Health("stalled", f"{address} sends no video. Check the stream's path; trying again.")

        def captured(stamp: float | None) -> float:
            return time.monotonic() if stamp is None else min(time.monotonic(), clock.captured(stamp))

        stream, feed = container.streams.video[0], replace(self.feed, seconds_of=captured)
        link.traffic = Traffic(stream.codec_context.name)
        with ExitStack() as stack:
            decoder = stack.enter_context(closing(self.decoders.open(stream, feed)))
            lateness = Lateness(feed.hz)
            needs_key_frame, pictured, pictures, is_first = False, time.monotonic(), 0, True
            for packet in container.demux(stream):
                now = link.alive = time.monotonic()
                if self.stopping.is_set():
                    break
                if is_first and packet.size:
                    link.health, is_first = Health("waiting_for_key_frame"), False
                if now - pictured > MAX_SECONDS_WITHOUT_PICTURE:
                    return Health(
                        "waiting_for_key_frame",
                        f"{address} sends no picture that decodes. Is it encrypted? Trying again.",
                    )
                if (stamp := stamp_of(stream, packet)) is not None:
                    link.traffic.count(stamp, packet.is_keyframe)
                    lateness.observe(clock.observe(stamp, now), now)
                behind = lateness.seconds_behind(now)
                if behind > MAX_SECONDS_BEHIND:
                    return Health("overloaded", f"{address} keeps falling behind. Check its network.")
                if behind > CATCH_UP_SECONDS or (needs_key_frame and not packet.is_keyframe):
                    needs_key_frame, link.lagged = True, now
                    continue
                if needs_key_frame or (
                    packet.is_keyframe and feed.torso_length != self.camera.torso_length[0]
                ):
                    stack.close()
                    feed = replace(feed, torso_length=self.camera.torso_length[0])
                    decoder = stack.enter_context(closing(self.decoders.open(stream, feed)))
                    needs_key_frame, pictures = False, 0
                for frame in decoder.decode(packet, None if stamp is None else clock.captured(stamp)):
                    link.health = Health("healthy")
                    may_not_be_skipped = decoder.has_woken or lateness.is_excused(time.monotonic())
                    link.skipped += lateness.is_behind or self.batcher.offer(
                        frame, MAX_DELAY * may_not_be_skipped
                    )
                if decoder.has_woken:
                    lateness.excuse(now + MAX_KEY_SECONDS)
                link.slept = now if decoder.is_asleep else link.slept
                if decoder.pictures > pictures:
                    pictured, pictures = now, decoder.pictures
        if time.monotonic() - link.alive > TIMEOUTS[1] / 2:
            return self._silent()
        return Health("unreachable", f"{address} closed the stream. Trying again.")

    def _refused(self) -> Health:
        return Health("login_refused", f"{self.address} refused the login. Check the user and password.")

    def _silent(self) -> Health:
        """FFmpeg times out alike on a camera that is gone and on one that says nothing."""
        address = self.address
        try:
            socket.create_connection((address.host, address.port), PROBE_SECONDS).close()
        except OSError:
            return Health(
                "unreachable", f"{address} does not answer. Check its address and cable; trying again."
            )
        return Health(
            "stalled",
            f"{address} takes the connection but sends no video. Has it too many viewers? Trying again.",
        )

    def _diagnose(self, error: av.FFmpegError) -> Health:
        """FFmpeg's own message quotes the URL with its password, so only its short cause is used."""
        address = self.address
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            return self._refused()
        if isinstance(error, av.ExitError) or error.errno == errno.ETIMEDOUT:
            return self._silent()
        if isinstance(error, av.HTTPNotFoundError | av.HTTPBadRequestError):
            cause = f"{address} has no stream at that path. Check the URL"
        elif address.scheme == "rtsps" and error.errno == errno.EIO:
            cause = f"TLS to {address} failed. If its certificate is its own, set ca_file"
        else:
            cause = f"no video from {address} ({error.strerror}). Check its address and cable"
        return Health("unreachable", f"{cause}; trying again.")


def _options(camera: Camera) -> dict[str, str]:
    return {
        "rtsp_transport": camera.transport,
        "allowed_media_types": "video",
        # By default FFmpeg studies a stream for five seconds before it hands over a frame.
        "analyzeduration": "500000",
        "fpsprobesize": "0",
        "tls_verify": str(int(camera.verify_tls)),  # Its default depends on FFmpeg's version.
    } | ({"ca_file": str(camera.ca_file)} if camera.ca_file else {})
