"""Serves the page from threads beside the box."""

import errno
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import flask
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from coatprint.address import Address, listen_at
from coatprint.config import Settings, host_and_port
from coatprint.errors import CoatprintError
from coatprint.progress import checkpoint
from coatprint.web.api import api
from coatprint.web.guard import Guard, add_headers
from coatprint.web.hosts import Host
from coatprint.web.monitoring import monitoring

THREADS = 8
MAX_BODY_BYTES = 100_000
STOP_SECONDS = 1


class PortTaken(CoatprintError):
    pass


def make_app(settings: Settings, host: Host, closing: threading.Event) -> flask.Flask:
    def go_on() -> None:
        if closing.is_set():
            raise CoatprintError("The box is stopping, so nothing has changed.")

    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    app.before_request(Guard(settings.http))
    app.before_request(lambda: checkpoint.set(go_on) and None)
    app.after_request(add_headers)
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.register_blueprint(api(settings, host), url_prefix="/api")
    app.register_blueprint(monitoring(settings, host))

    @app.errorhandler(CoatprintError)
    def refuse(error: CoatprintError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(HTTPException)
    def as_json(error: HTTPException) -> tuple[dict[str, Any], int, list[tuple[str, str]]]:
        headers = [each for each in error.get_headers() if each[0] != "Content-Type"]
        return {"error": error.description}, error.code or 500, headers

    return app


@contextmanager
def serving(settings: Settings, host: Host, listen: str) -> Iterator[str]:
    """Yield the page's address."""
    closing, address = threading.Event(), host_and_port(listen)
    app, where = make_app(settings, host, closing), Address("http", *address)
    try:
        listener = listen_at(*address)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise PortTaken(f"{where} is taken, so there is no page. Give --http another port.") from None
        cause = "this machine has no such address" if error.errno == errno.EADDRNOTAVAIL else error.strerror
        raise CoatprintError(f"Cannot serve the page at {where}: {cause}. Give another --http.") from None
    logging.getLogger("waitress").setLevel(logging.CRITICAL)  # It reports every visitor who leaves early.
    sockets: dict[int, Any] = {}
    server: Any = create_server(
        app,
        sockets,
        sockets=[listener],
        threads=THREADS,
        ident="coatprint",
        max_request_body_size=5 * MAX_BODY_BYTES,  # Up to here the app refuses, in JSON.
        max_request_header_size=32_768,
        outbuf_overflow=32_000_000,  # Larger answers would go through a file, and the disk may be full.
        channel_timeout=30,
        asyncore_loop_timeout=30,
        asyncore_use_poll=True,
    )
    thread = threading.Thread(target=server.run, name="page", daemon=True)
    thread.start()
    try:
        yield f"http://{where}"
    finally:
        closing.set()
        server.task_dispatcher.shutdown(timeout=STOP_SECONDS)
        server.trigger.pull_trigger(lambda: wasyncore.close_all(sockets))
        thread.join(STOP_SECONDS)
