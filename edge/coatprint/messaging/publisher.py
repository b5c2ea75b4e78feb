"""The thread that keeps a broker connected and supplied from the outbox."""

import functools
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path

import paho.mqtt.client as mqtt
import pydantic

from coatprint import state
from coatprint.clock import pause
from coatprint.config import Broker
from coatprint.errors import CoatprintError
from coatprint.messaging.connection import Answered, Closed, Connector, Failure, Misconfigured, News
from coatprint.messaging.delivery import ELSEWHERE, Delivery, Progress
from coatprint.messaging.events import ReplayRequest, Status, whole_topic
from coatprint.messaging.outbox import Outbox

log = logging.getLogger(__name__)

RETRY_SECONDS = (0.25, 8.0)  # The first and the longest wait.
STALLED_SECONDS = 2.0  # A broker that has not answered for this long gets no live events.
DEAF_SECONDS = 30.0  # After this long, it gets a new connection.
STATUS_SECONDS = 60.0
_SAVE_SECONDS = 10.0

Input = Callable[[bytes], None]  # It raises ValueError with what is wrong.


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
        self._connector = Connector(broker, f"coatprint-{box}")
        self._address, self._doorman = self._connector.address, self._connector.doorman
        self._folder, self._box, self._status = folder, box, status
        self._news: queue.SimpleQueue[News] = queue.SimpleQueue()
        self._client: mqtt.Client | None = None
        self._waiting_since: float | None = None
        self._lock = threading.Lock()
        self._retained: dict[str, str] = {}
        self._unsent_state: dict[str, str] = {}
        self._failure: Failure | None = None
        self._inputs = inputs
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
        if isinstance(self._failure, Misconfigured):
            raise CoatprintError(str(self._failure))

    def __str__(self) -> str:
        return f"{self._topic('#')} on {self._address}"

    @property
    def acknowledged(self) -> int:
        return self._progress.acknowledged

    @property
    def is_connected(self) -> bool:
        return self._client is not None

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
        online, self._announced = self.status(True), time.monotonic()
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

    def status(self, online: bool) -> Status:
        return self._status(online).model_copy(
            update={"sent_seq": self.acknowledged, "refusal": self._refusal}
        )

    def _topic(self, topic: str) -> str:
        return topic.removeprefix(ELSEWHERE) if topic.startswith(ELSEWHERE) else whole_topic(self._box, topic)

    def _keep_connected(self) -> None:
        wait = RETRY_SECONDS[0]
        while True:
            started = time.monotonic()
            try:
                with closing(state.connect(self._folder)) as database:
                    self._serve(database)
                return
            except Failure as error:
                failure = error
            except Exception as error:  # Publishing must come back whatever went wrong.
                log.debug("Publishing failed.", exc_info=True)
                self.damage = error if state.is_damage(error) else None
                failure = Failure(f"Publishing failed ({error!r}).")
            if isinstance(failure, Misconfigured) and not self._tried.is_set():
                self._failure = failure
                self._tried.set()
                return
            if str(failure) != str(self._failure):
                log.warning("%s Events wait in the outbox; trying again.", failure)
            self._failure = Failure(str(failure))
            self._tried.set()
            if self._stopping.is_set():
                return
            was_steady = time.monotonic() - started > 2 * RETRY_SECONDS[1]
            wait = RETRY_SECONDS[0] if was_steady else min(2 * wait, RETRY_SECONDS[1])
            pause(self._stopping, wait)  # When stopping, there is one last try.

    def _serve(self, database: sqlite3.Connection) -> None:
        """Run one connection, and return only when stopping."""
        outbox, progress = Outbox(database), self._progress
        offline = self.status(False)
        client, self._news = self._connector.connect(will=(self._topic(offline.topic), offline.payload()))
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
            online = self.status(True)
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
                    raise Failure(f"Broker {self._address} acknowledges nothing.")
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
            offline = self.status(False)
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
                        raise Failure(f"Lost broker {self._address}.")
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
