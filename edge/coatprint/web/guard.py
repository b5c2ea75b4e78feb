"""Keeps out other sites' pages, and whoever lacks the login."""

import hmac
import ipaddress
import time
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from flask import Response, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, TooManyRequests, Unauthorized

from coatprint.config import Http

WRONG_LOGINS, WINDOW_SECONDS = 10, 60  # From one address.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class Guard:
    def __init__(self, settings: Http) -> None:
        self._login = (settings.login() or "").encode()
        self._wrong, self._window = Counter[str | None](), time.monotonic()

    def __call__(self) -> None:
        # Another site can point its own name at this machine, but a browser sends no login to that name.
        if not (self._login or _is_loopback(request.host)):
            raise Forbidden("Open the page as 127.0.0.1 or localhost, or give it a login under [http].")
        if request.endpoint != "page" and _is_from_elsewhere():  # A link may lead to the page itself.
            raise Forbidden("Another site's page may not use this one.")
        if self._login and request.endpoint != "monitoring.healthz":
            self._require(self._login)

    def _require(self, login: bytes) -> None:
        if time.monotonic() - self._window > WINDOW_SECONDS:
            self._wrong, self._window = Counter(), time.monotonic()
        if self._wrong[request.remote_addr] >= WRONG_LOGINS:
            raise TooManyRequests("Too many wrong logins. Wait a minute.", retry_after=WINDOW_SECONDS)
        if given := request.authorization:
            if hmac.compare_digest(f"{given.username}:{given.password}".encode(), login):
                return
            self._wrong[request.remote_addr] += 1
        challenge = WWWAuthenticate("basic", {"realm": "coatprint", "charset": "UTF-8"})
        raise Unauthorized("Give the login that is set under [http].", www_authenticate=challenge)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    return False


def _is_from_elsewhere() -> bool:
    """Browsers send Sec-Fetch-Site only to loopback and over TLS. Programs send neither header."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    return request.origin is not None and request.origin.partition("://")[2] != request.host


def add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response
