"""The broker that runs inside coatprint when no other is set. It listens on loopback only."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amqtt.broker import Broker
from amqtt.errors import BrokerError

from coatprint import config
from coatprint.errors import CoatprintError

HOST = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def embedded_broker(port: int) -> Iterator[config.Broker]:
    """Run a broker, and yield the settings that reach it."""
    # It reports every client that leaves as an error.
    for name in ("amqtt", "transitions", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    listening = {
        "listeners": {"default": {"type": "tcp", "bind": f"{HOST}:{port}"}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }

    async def start() -> Broker:
        broker = Broker(listening)
        await broker.start()
        return broker

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        try:
            broker = asyncio.run_coroutine_threadsafe(start(), loop).result()
        except BrokerError:
            raise CoatprintError(
                f"Port {port} is taken, so the embedded broker cannot start. "
                f"If a broker runs there, give --broker mqtt://{HOST}:{port}."
            ) from None
        try:
            yield config.Broker.model_validate({"url": f"mqtt://{HOST}:{port}", "mqtt5": False})
        finally:
            stopping = asyncio.run_coroutine_threadsafe(asyncio.wait_for(broker.shutdown(), 1), loop)
            # A subscriber that stays connected must not hold up the exit.
            with suppress(asyncio.TimeoutError):
                stopping.result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
