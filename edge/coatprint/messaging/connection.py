"""One connection to a broker. Paho's callbacks only fill a queue, so none can end its thread."""

import logging
import math
import queue
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from coatprint.config import Broker
from coatprint.errors import CoatprintError

log = logging.getLogger(__name__)

KEEPALIVE_SECONDS = 10
CONNECT_SECONDS = 5
MAX_INPUT_BYTES = 1024
INPUTS_A_SECOND, INPUT_BURST = 100, 1000  # On each topic.
_COMPLAINT_SECONDS = 60.0
_NOT_YET_VALID = 9  # OpenSSL's code. Every certificate is, until a box without a battery learns the time.
_LOGIN_REFUSED = ("Bad user name or password", "Not authorized")

Will = tuple[str, str]  # topic, payload


class Failure(Exception):
    """Why a connection failed or ended."""


class Misconfigured(Failure):
    """A failure that waiting will not cure."""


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


def _tls_context(broker: Broker) -> ssl.SSLContext | None:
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


class Connector:
    def __init__(self, broker: Broker, client_id: str) -> None:
        self.address, self.doorman = broker.sign(broker.url), Doorman()
        self._tls, self._client_id = _tls_context(broker), client_id
        # Only version 5 reports a refused publish.
        self._protocols = [mqtt.MQTTv5, mqtt.MQTTv311] if broker.mqtt5 else [mqtt.MQTTv311]

    def connect(
        self, will: Will | None = None, protocols: Sequence[MQTTProtocolVersion] = ()
    ) -> tuple[mqtt.Client, "queue.SimpleQueue[News]"]:
        """Return a connected client and all that it will hear, or raise Failure."""
        protocols, news = protocols or self._protocols, queue.SimpleQueue[News]()
        try:
            client = self._open(protocols[0], will, news)
        except ssl.SSLCertVerificationError as error:
            cause = f"The certificate of broker {self.address} is not trusted ({error.verify_message})."
            if error.verify_code == _NOT_YET_VALID:
                raise Failure(f"{cause} Check this box's clock.") from None
            raise Misconfigured(f"{cause} Check its name and broker.ca_file.") from None
        except OSError as error:
            raise Failure(f"Cannot reach broker {self.address} ({error.strerror or 'timed out'}).") from None
        answer = None
        with suppress(queue.Empty):
            answer = news.get(timeout=CONNECT_SECONDS)
        if isinstance(answer, Opened) and not answer.reason.is_failure:
            if protocols[0] == mqtt.MQTTv5:  # A later hiccup must not cost it.
                self._protocols = [mqtt.MQTTv5]
            return client, news
        client.disconnect()
        reason = (
            str(answer.reason) if isinstance(answer, Opened) else "no MQTT answer; check the port and TLS"
        )
        if reason in _LOGIN_REFUSED:
            raise Misconfigured(f"Broker {self.address} refused the login. Check the user and password.")
        # A 3.1.1 broker turns version 5 down, hangs up, or misreads it and says nothing.
        if len(protocols) > 1 and (
            not isinstance(answer, Opened) or reason == "Unsupported protocol version"
        ):
            return self.connect(will, protocols[1:])
        if reason == "Unsupported protocol version":  # Another broker has taken its place.
            self._protocols = [mqtt.MQTTv5, mqtt.MQTTv311]
        raise Failure(f"Broker {self.address} did not accept the connection ({reason}).")

    def _open(
        self, protocol: MQTTProtocolVersion, will: Will | None, news: "queue.SimpleQueue[News]"
    ) -> mqtt.Client:
        """A client serves one connection only.

        One that reconnects would resend from its own queue in memory, and double what the outbox sends.
        """
        address, doorman = self.address, self.doorman
        client = mqtt.Client(
            CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol, reconnect_on_failure=False
        )
        client.connect_timeout = CONNECT_SECONDS
        if address.user:
            client.username_pw_set(address.user, address.password)
        if self._tls:
            client.tls_set_context(self._tls)
        if will:
            client.will_set(*will, qos=1, retain=True)

        def on_publish(
            _client: mqtt.Client, _data: Any, message_id: int, reason: ReasonCode, _properties: Any
        ) -> None:
            news.put(Answered(message_id, str(reason) if reason.is_failure else None))

        client.on_connect = lambda _client, _data, _flags, reason, _properties: news.put(Opened(reason))
        client.on_disconnect = lambda *_: news.put(Closed())
        client.on_message = lambda _client, _data, message: (
            news.put(message) if doorman.admits(message) else None
        )
        client.on_publish = on_publish
        limits = None
        if protocol == mqtt.MQTTv5:  # The broker then keeps a huge message to itself.
            limits = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            limits.MaximumPacketSize = 16 * MAX_INPUT_BYTES
        client.connect(address.host, address.port, KEEPALIVE_SECONDS, properties=limits)
        client.loop_start()
        return client
