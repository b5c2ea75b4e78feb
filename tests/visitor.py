"""An HTTP client for the page's API, and a served state without a box."""

import json
from contextlib import contextmanager
from http.client import HTTPConnection
from typing import NamedTuple

from coatprint.config import load_settings
from coatprint.editing import Edits
from coatprint.messaging.embedded import HOST, free_port
from coatprint.web.hosts import Host
from coatprint.web.server import serving


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Visitor:
    def __init__(self):
        self.port = free_port()
        self.listen = f"{HOST}:{self.port}"

    def ask(self, path, method="GET", body=None, **headers):
        connection = HTTPConnection(HOST, self.port, timeout=60)
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        if body is not None:
            body, headers = json.dumps(body), {"Content-Type": "application/json"} | headers
        try:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            return Answer(answer.status, dict(answer.headers), answer.read())
        except ConnectionRefusedError:
            return Answer(0, {}, b"")
        finally:
            connection.close()

    def get(self, path, method="GET", body=None):
        answer = self.ask(path, method, body)
        assert answer.status == 200, answer.body
        return answer.json

    def edit(self, **edit):
        return self.get("/api/edits", "POST", edit)["done"]

    def all(self, path, key):
        found = []
        while path:
            page = self.get(path)
            found, path = found + page[key], page["next"]
        return found


@contextmanager
def served(folder, file=None):
    settings, visitor = load_settings(file, state=folder), Visitor()
    with serving(settings, Host(Edits(settings).make), visitor.listen):
        yield visitor
