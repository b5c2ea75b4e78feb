"""The thread that keeps a broker connected and supplied from the outbox."""

import functools
import logging
import queue
import sqlite3
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import paho.mqtt.client as mqtt
import pydantic
from paho.mqtt.enums import MQTTProtocolVersion

from coatprint import state
from coatprint.clock import pause
from coatprint.config import Broker
from coatprint.errors import CoatprintError
from coatprint.messaging.connection import (
    CONNECT_SECONDS,
    Answered,
    Closed,
    Doorman,
    News,
    Opened,
    open_connection,
    tls_context,
)
from coatprint.messaging.delivery import Delivery, Progress
from coatprint.messaging.events import ReplayRequest, Status
from coatprint.messaging.outbox import Outbox

log = logging.getLogger(__name__)

RETRY_SECONDS = (0.25, 8.0)  # The first and the longest wait.
STALLED_SECONDS = 2.0  # A broker that has not answered for this long gets no live events.
DEAF_SECONDS = 30.0  # After this long, it gets a new connection.
STATUS_SECONDS = 60.0
_NOT_YET_VALID = 9  # OpenSSL's code. Every certificate is, until a box without a battery learns the time.
_SAVE_SECONDS = 10.0
_LOGIN_REFUSED = ("Bad user name or password", "Not authorized")

Input = Callable[[bytes], None]  # It raises ValueError with what is wrong.


class _Failure(Exception):
    """Why a connection failed or ended."""


class _Misconfigured(_Failure):
    """A failure that waiting will not cure."""


class Publisher:
    def __init__(
        self,
        broker: Broker,
        folder: Path,
        box: str,
        status: Callable[[bool], Status],
        inputs: Mapping[str, Input],
        is_attended: bool = True,
    ) -> None:
        """Keep trying the broker in the background. If somebody is there, a wrong login stops the start.

        `status` makes the box's status, online or offline. `inputs` take the messages of these topics.
        """
        self._address, self._tls = broker.sign(broker.url), tls_context(broker)
        self._folder, self._box, self._status = folder, box, status
        # Only version 5 reports a refused publish.
        self._protocols = [mqtt.MQTTv5, mqtt.MQTTv311] if broker.mqtt5 else [mqtt.MQTTv311]
        self._news: queue.SimpleQueue[News] = queue.SimpleQueue()
        self._client: mqtt.Client | None = None
        self._waiting_since: float | None = None
        self._lock = threading.Lock()
        self._retained: dict[str, str] = {}
        self._unsent_state: dict[str, str] = {}
        self._failure: _Failure | None = None
        self._inputs, self._doorman = inputs, Doorman()
        with closing(state.connect(folder)) as database:
            self._progress = Progress(Outbox(database).delivered("broker"))
        self._refusal: str | None = None
        self._cut_replay: int | None = None  # Where to take up one that a lost connection has cut short.
        self._announced = time.monotonic()
        self.damage: BaseException | None = None  # Found in the database, for its owner to deal with.
        self._tried, self._stopping = threading.Event(), threading.Event()
        if not is_attended:
            self._tried.set()
        self._thread = threading.Thread(target=self._keep_connected, name="mqtt", daemon=True)
        self._thread.start()
        self._tried.wait()
        if isinstance(self._failure, _Misconfigured):
            raise CoatprintError(str(self._failure))

    def __str__(self) -> str:
        return f"{self._topic('#')} on {self._address}"

    @property
    def acknowledged(self) -> int:
        return self._progress.acknowledged

    def publish_live(self, topic: str, payload: str) -> None:
        """Send now or never."""
        client, waiting_since = self._client, self._waiting_since
        if client and (waiting_since is None or time.monotonic() - waiting_since < STALLED_SECONDS):
            client.publish(self._topic(topic), payload)

    def retain(self, topic: str, payload: str) -> None:
        """Set a piece of state, which is sent now and on every connect. An empty payload clears it."""
        with self._lock:
            self._retained[topic] = self._unsent_state[topic] = payload
        self.wake()

    def announce(self) -> None:
        """Send the box's status again, because it has changed."""
        online, self._announced = self._whole_status(True), time.monotonic()
        with self._lock:
            self._unsent_state[online.topic] = online.payload()
        self.wake()

    def wake(self) -> None:
        """Say that the outbox has grown."""
        if self._client:
            self._news.put(None)

    def close(self, patience: float) -> None:
        """Send what is left, for at most this long."""
        self._stopping.set()
        self.wake()
        self._thread.join(patience)

    def _whole_status(self, online: bool) -> Status:
        return self._status(online).model_copy(
            update={"sent_seq": self.acknowledged, "refusal": self._refusal}
        )

    def _topic(self, topic: str) -> str:
        return f"coatprint/{self._box}/{topic}"

    def _keep_connected(self) -> None:
        wait = RETRY_SECONDS[0]
        while True:
            started = time.monotonic()
            try:
                with closing(state.connect(self._folder)) as database:
                    self._serve(database)
                return
            except _Failure as error:
                failure = error
            except Exception as error:  # Publishing must come back whatever went wrong.
                log.debug("Publishing failed.", exc_info=True)
                self.damage = error if state.is_damage(error) else None
                failure = _Failure(f"Publishing failed ({error!r}).")
            if isinstance(failure, _Misconfigured) and not self._tried.is_set():
                self._failure = failure
                self._tried.set()
                return
            if str(failure) != str(self._failure):
                log.warning("%s Events wait in the outbox; trying again.", failure)
            self._failure = _Failure(str(failure))
            self._tried.set()
            if self._stopping.is_set():
                return
            was_steady = time.monotonic() - started > 2 * RETRY_SECONDS[1]
            wait = RETRY_SECONDS[0] if was_steady else min(2 * wait, RETRY_SECONDS[1])
            pause(self._stopping, wait)  # When stopping, there is one last try.

    def _connect(self, protocols: Sequence[MQTTProtocolVersion]) -> mqtt.Client:
        self._news, offline = queue.SimpleQueue(), self._whole_status(False)
        will = (self._topic(offline.topic), offline.payload())
        try:
            client = open_connection(
                self._address,
                self._tls,
                protocols[0],
                f"coatprint-{self._box}",
                will,
                self._news,
                self._doorman,
            )
        except ssl.SSLCertVerificationError as error:
            cause = f"The certificate of broker {self._address} is not trusted ({error.verify_message})."
            if error.verify_code == _NOT_YET_VALID:
                raise _Failure(f"{cause} Check this box's clock.") from None
            raise _Misconfigured(f"{cause} Check its name and broker.ca_file.") from None
        except OSError as error:
            raise _Failure(
                f"Cannot reach broker {self._address} ({error.strerror or 'timed out'})."
            ) from None
        answer = None
        with suppress(queue.Empty):
            answer = self._news.get(timeout=CONNECT_SECONDS)
        if isinstance(answer, Opened) and not answer.reason.is_failure:
            if protocols[0] == mqtt.MQTTv5:  # A later hiccup must not cost it.
                self._protocols = [mqtt.MQTTv5]
            return client
        client.disconnect()
        reason = (
            str(answer.reason) if isinstance(answer, Opened) else "no MQTT answer; check the port and TLS"
        )
        if reason in _LOGIN_REFUSED:
            raise _Misconfigured(f"Broker {self._address} refused the login. Check the user and password.")
        # A 3.1.1 broker turns version 5 down, hangs up, or misreads it and says nothing.
        if len(protocols) > 1 and (
            not isinstance(answer, Opened) or reason == "Unsupported protocol version"
        ):
            return self._connect(protocols[1:])
        if reason == "Unsupported protocol version":  # Another broker has taken its place.
            self._protocols = [mqtt.MQTTv5, mqtt.MQTTv311]
        raise _Failure(f"Broker {self._address} did not accept the connection ({reason}).")

    def _serve(self, database: sqlite3.Connection) -> None:
        """Run one connection, and return only when stopping."""
        outbox, progress = Outbox(database), self._progress
        client = self._connect(self._protocols)
        progress.reconnect()
        delivery = Delivery(
            outbox,
            lambda topic, payload, retain: client.publish(self._topic(topic), payload, 1, retain).mid,
            progress.safe,
        )
        if self._cut_replay is not None:
            delivery.ask_replay(self._cut_replay)

        def save(seq: int) -> None:
            if seq > outbox.delivered("broker"):
                with suppress(sqlite3.OperationalError), database:  # A full disk must not stop publishing.
                    outbox.mark_delivered("broker", seq)

        try:
            inputs: dict[str, Input] = {
                **self._inputs,
                "input/replay": functools.partial(_replay, delivery, outbox.stream),
            }
            client.subscribe([(self._topic(topic), 1) for topic in inputs])
            online = self._whole_status(True)
            with self._lock:
                self._unsent_state = {online.topic: online.payload()} | self._retained
            if self._failure:
                log.info("Connected to broker %s.", self._address)
            self._client, self._failure = client, None
            self._tried.set()
            saved = time.monotonic()
            while True:
                with self._lock:
                    delivery.send_more(self._unsent_state)
                self._waiting_since = since = delivery.waiting_since
                if since is not None and time.monotonic() - since > DEAF_SECONDS:
                    raise _Failure(f"Broker {self._address} acknowledges nothing.")
                if self._stopping.is_set() and delivery.idle and not self._unsent_state:
                    break
                self._take_news(delivery, inputs)
                progress.advance(delivery.acknowledged)
                if time.monotonic() - saved >= _SAVE_SECONDS:
                    save(progress.safe)
                    saved = time.monotonic()
                if delivery.refusal != self._refusal or time.monotonic() - self._announced >= STATUS_SECONDS:
                    self._refusal = delivery.refusal
                    self.announce()
            save(delivery.acknowledged)
            offline = self._whole_status(False)
            client.publish(self._topic(offline.topic), offline.payload(), 1, retain=True).wait_for_publish(1)
        finally:
            self._client = self._waiting_since = None
            self._cut_replay = delivery.replay_after
            client.disconnect()
            client.loop_stop()
            save(progress.safe)

    def _take_news(self, delivery: Delivery, inputs: Mapping[str, Input]) -> None:
        with suppress(queue.Empty):
            for timeout in (1.0, *[0.0] * 500):  # Wait for one item, then take those behind it.
                match self._news.get(timeout=timeout):
                    case Closed():
                        raise _Failure(f"Lost broker {self._address}.")
                    case Answered(message_id, refusal):
                        delivery.answered(message_id, refusal)
                    case mqtt.MQTTMessage() as message:
                        self._take_input(message, inputs)

    def _take_input(self, message: mqtt.MQTTMessage, inputs: Mapping[str, Input]) -> None:
        try:
            if take := inputs.get(message.topic.removeprefix(self._topic(""))):
                take(bytes(message.payload))
        except ValueError as error:
            self._doorman.complain(message.topic, str(error))


def _replay(delivery: Delivery, stream: str, payload: bytes) -> None:
    try:
        request = ReplayRequest.model_validate_json(payload)
    except pydantic.ValidationError:
        raise ValueError('Send {"after": SEQ}.') from None
    # A `seq` from another stream says nothing about this one.
    delivery.ask_replay(request.after if request.stream in (None, stream) else 0)
