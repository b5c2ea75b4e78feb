"""Checks the broker with a message to itself, as the box's user and under the box's topics."""

import queue
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import paho.mqtt.client as mqtt

from coatprint import control
from coatprint.address import DEFAULT_PORTS, listen_at
from coatprint.config import Broker, Settings
from coatprint.doctor.findings import Finding
from coatprint.messaging.connection import CONNECT_SECONDS, Answered, Connector, Failure, Misconfigured
from coatprint.messaging.embedded import HOST, embedded_broker, free_port
from coatprint.messaging.events import whole_topic


def check_broker(settings: Settings, box: str) -> Iterator[Finding]:
    if settings.broker:
        yield _round_trip(settings.broker, box, "")
        return
    if settings.cameras and all(isinstance(each.source, Path) for each in settings.cameras.values()):
        yield Finding("ok", "broker", "None is set, so recordings publish nothing.")
        return
    port = DEFAULT_PORTS["mqtt"]
    try:
        listen_at(HOST, port).close()
    except OSError:
        if not control.is_served(settings.state):
            remedy = f"If a broker runs there, give --broker mqtt://{HOST}:{port}."
            yield Finding(
                "FAIL", "broker", f"Port {port} is taken, so the embedded one cannot start. {remedy}"
            )
            return
    with embedded_broker(free_port()) as broker:
        yield _round_trip(broker, box, f"The embedded one, which serves {HOST}:{port} only,")


def _round_trip(broker: Broker, box: str, called: str) -> Finding:
    token = secrets.token_hex(4)
    connector = Connector(broker, f"coatprint-doctor-{token}")  # The box's own id would disconnect it.
    called, topic = called or str(connector.address), whole_topic(box, f"doctor/{token}")
    try:
        client, news = connector.connect()
    except Failure as error:
        remedy = "" if isinstance(error, Misconfigured) else " Check that it runs, and its address and port."
        return Finding("FAIL", "broker", f"{error}{remedy}")
    try:
        client.subscribe(topic, 1)
        started, refusal = time.monotonic(), None
        client.publish(topic, '{"type": "doctor"}', 1)
        with suppress(queue.Empty):
            while not refusal:
                match news.get(timeout=max(0, started + CONNECT_SECONDS - time.monotonic())):
                    case Answered(_, reason):
                        refusal = reason
                    case mqtt.MQTTMessage():
                        milliseconds = 1000 * (time.monotonic() - started)
                        return Finding(
                            "ok", "broker", f"{called} returned a message in {milliseconds:.0f} ms."
                        )
    finally:
        client.disconnect()
        client.loop_stop()
    fault = f"refuses the message ({refusal})" if refusal else "takes the login, but returned no message"
    return Finding(
        "FAIL", "broker", f"{called} {fault}. Let this user read and write {whole_topic(box, '#')}."
    )
