"""A camera's or broker's URL, with its login held apart so that it is never printed."""

import re
import socket
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote, urlsplit

from coatprint.errors import PASSWORD_KEY

DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "mqtt": 1883, "mqtts": 8883}
_PASSWORD_IN_PATH = re.compile(rf"[/?][^@]*{PASSWORD_KEY}=", re.IGNORECASE)


def listen_at(host: str, port: int) -> socket.socket:
    return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int
    path: str = field(default="", repr=False)  # Some cameras take their password here.
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, schemes: tuple[str, ...]) -> "Address":
        """Raise ValueError, without quoting the URL, unless it has one of these schemes and a host."""
        scheme, _, rest = url.strip().partition("://")
        scheme = scheme.lower()
        if scheme not in schemes:
            raise ValueError(f"the URL must start with {' or '.join(f'{each}://' for each in schemes)}")
        # People paste passwords with @ : / # ? in them, so the login ends only at the last @.
        in_path = _PASSWORD_IN_PATH.search(rest)
        at = rest.rfind("@", 0, in_path.start() if in_path else None)
        login, location = rest[: max(at, 0)], rest[at + 1 :]
        user, colon, password = login.partition(":")
        try:
            parts = urlsplit(f"//{location}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or not re.fullmatch(r"[\w.:%-]+", host):
            raise ValueError(f"the URL must look like {scheme}://HOST:PORT")
        path = location[len(parts.netloc) :]
        return cls(
            scheme,
            host,
            port or DEFAULT_PORTS[scheme],
            path,
            unquote(user) or None,
            unquote(password) if colon else None,
        )

    def with_login(self, user: str | None, password: str | None) -> "Address":
        return replace(self, user=user or self.user, password=password or self.password)

    def url_with_login(self) -> str:
        login = f"{quote(self.user, safe='')}:{quote(self.password or '', safe='')}@" if self.user else ""
        return f"{self.scheme}://{login}{self}{self.path}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
