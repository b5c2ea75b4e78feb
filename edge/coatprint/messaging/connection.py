"""One connection to a broker. Paho's callbacks only fill a queue, so none can end its thread."""

import logging
import math
import queue
import ssl
import time
from dataclasses import dataclass
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from coatprint.address import Address
from coatprint.config import Broker
from coatprint.errors import CoatprintError

log = logging.getLogger(__name__)

KEEPALIVE_SECONDS = 10
CONNECT_SECONDS = 5
MAX_INPUT_BYTES = 1024
INPUTS_A_SECOND, INPUT_BURST = 100, 1000  # On each topic.
_COMPLAINT_SECONDS = 60.0


@dataclass(frozen=True)
class Opened:
    reason: ReasonCode


@dataclass(frozen=True)
class Answered:
    message_id: int
    refusal: str | None


class Closed:
    pass


News = Opened | Answered | Closed | mqtt.MQTTMessage | None  # None only wakes the reader.


class Doorman:
    """Turns away the inputs that are old, too large or too many, before they take memory."""

    def __init__(self) -> None:
        self._busy_until: dict[str, float] = {}  # By topic: when its messages so far would have been due.
        self._complained: dict[str, float] = {}

    def admits(self, message: mqtt.MQTTMessage) -> bool:
        topic, now = message.topic, time.monotonic()
        busy_until = max(now, self._busy_until.get(topic, now)) + 1 / INPUTS_A_SECOND
        if message.retain:
            return False
        if len(message.payload) > MAX_INPUT_BYTES:
            self.complain(topic, "It is over 1 kB.")
        elif busy_until - now > INPUT_BURST / INPUTS_A_SECOND:
            self.complain(topic, f"More than {INPUTS_A_SECOND} come each second.")
        else:
            self._busy_until[topic] = busy_until
            return True
        return False

    def complain(self, topic: str, cause: str) -> None:
        if time.monotonic() - self._complained.get(topic, -math.inf) > _COMPLAINT_SECONDS:
            log.warning("Ignored a message on %s. %s", topic, cause)
            self._complained[topic] = time.monotonic()


def tls_context(broker: Broker) -> ssl.SSLContext | None:
    """Return a context that verifies the broker's certificate and name, or None for mqtt://."""
    if broker.url.scheme != "mqtts":
        return None
    files = ", ".join(str(file) for file in (broker.ca_file, broker.cert_file, broker.key_file) if file)
    try:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.cert_file:
            context.load_cert_chain(broker.cert_file, broker.key_file, password="")
    except OSError as error:
        raise CoatprintError(f"Cannot load {files}: {error.strerror}. Give unencrypted PEM files.") from None
    return context


def open_connection(
    address: Address,
    tls: ssl.SSLContext | None,
    protocol: MQTTProtocolVersion,
    client_id: str,
    will: tuple[str, str],
    news: "queue.SimpleQueue[News]",
    doorman: Doorman,
) -> mqtt.Client:
    """Start connecting, or raise OSError. The broker's answer and all that follows arrive in `news`.

    A client serves one connection only. One that reconnects would resend from its own queue in
    memory, and double what the outbox sends.
    """
    client = mqtt.Client(
        CallbackAPIVersion.VERSION2, client_id, protocol=protocol, reconnect_on_failure=False
    )
    client.connect_timeout = CONNECT_SECONDS
    if address.user:
        client.username_pw_set(address.user, address.password)
    if tls:
        client.tls_set_context(tls)
    client.will_set(*will, qos=1, retain=True)

    def on_publish(
        _client: mqtt.Client, _data: Any, message_id: int, reason: ReasonCode, _properties: Any
    ) -> None:
        news.put(Answered(message_id, str(reason) if reason.is_failure else None))

    client.on_connect = lambda _client, _data, _flags, reason, _properties: news.put(Opened(reason))
    client.on_disconnect = lambda *_: news.put(Closed())
    client.on_message = lambda _client, _data, message: news.put(message) if doorman.admits(message) else None
    client.on_publish = on_publish
    limits = None
    if protocol == mqtt.MQTTv5:  # The broker then keeps a huge message to itself.
        limits = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        limits.MaximumPacketSize = 16 * MAX_INPUT_BYTES
    client.connect(address.host, address.port, KEEPALIVE_SECONDS, properties=limits)
    client.loop_start()
    return client
