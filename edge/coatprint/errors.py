"""Errors that a user can act on, and keeping passwords out of everything that is shown."""

import re

PASSWORD_KEY = "(?:pass(?:word|wd)?|pwd|token)"  # As some cameras want it in the URL's path.
_LOGIN = re.compile(r"(?<=://).*@|[^\s:/=@'\"]+:(?!//)\S*@")
_PASSWORD_FIELD = re.compile(rf"({PASSWORD_KEY})=\S+", re.IGNORECASE)


class CoatprintError(Exception):
    """Shown as it is, without a traceback: one line with the cause and the remedy."""


def redact(text: str) -> str:
    """Hide logins, also in a URL that is too mistyped to parse."""
    return _LOGIN.sub("***@", _PASSWORD_FIELD.sub(r"\1=***", text))
