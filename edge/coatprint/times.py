"""Times are seconds since 1970 inside the program, and RFC 3339 in UTC outside it."""

from datetime import datetime, timezone

_EARLIEST_PLAUSIBLE = datetime(2020, 1, 1, tzinfo=timezone.utc).timestamp()


def format_time(seconds: float) -> str:
    moment = datetime.fromtimestamp(round(seconds, 3), timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> float:
    """Read an ISO 8601 time. One without a zone is local time. Raises ValueError."""
    # Before Python 3.11, fromisoformat does not know Z.
    return datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00")).timestamp()


def is_plausible(seconds: float) -> bool:
    """A box or camera without a battery starts in 1970 or 2000, until it is told the time."""
    return seconds >= _EARLIEST_PLAUSIBLE
