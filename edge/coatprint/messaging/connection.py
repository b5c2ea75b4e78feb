"""One connection to a broker. Paho's callbacks only fill a queue, so none can end its thread."""

import queue
import ssl
from dataclasses import dataclass
from typing import Any

import paho.mqtt.client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from coatprint.address import Address
from coatprint.config import Broker
from coatprint.errors import CoatprintError

KEEPALIVE_SECONDS = 10
CONNECT_SECONDS = 5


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
    client.on_message = lambda _client, _data, message: news.put(message)
    client.on_publish = on_publish
    client.connect(address.host, address.port, KEEPALIVE_SECONDS)
    client.loop_start()
    return client
