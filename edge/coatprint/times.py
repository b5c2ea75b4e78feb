"""Times are seconds since 1970 inside the program, and RFC 3339 in UTC outside it."""

import re
from datetime import datetime, timezone

_EARLIEST_PLAUSIBLE = datetime(2020, 1, 1, tzinfo=timezone.utc).timestamp()
_WRITTEN = re.compile(
    r"(?P<first>\d{1,2}|\d{4})(?P<mark>[-/.])(?P<middle>\d\d?)(?P=mark)(?P<last>\d{4}|\d\d?)(?:T|,?\s+)"
    r"(?P<hour>\d\d?)(?P<rest>:\d\d:\d\d)(?:[.,](?P<fraction>\d+))?\s*(?P<half>[AP]M)?\s*"
    r"(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?"
)


def format_time(seconds: float) -> str:
    moment = datetime.fromtimestamp(round(seconds, 3), timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str) -> float:
    """Read an ISO 8601 time. One without a zone is local time. Raises ValueError."""
    # Before Python 3.11, fromisoformat does not know Z.
    return datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00")).timestamp()


def parse_written_time(text: str) -> float:
    """Read a time as readers and spreadsheets write it, if it is not ambiguous. Raises ValueError."""
    parts = _WRITTEN.fullmatch(text.strip().upper())
    if parts is None or len(parts["first"]) + len(parts["last"]) < 5:
        raise ValueError("write the date and the time to the second, like 2026-08-14T12:00:00Z")
    first, middle, last = int(parts["first"]), int(parts["middle"]), int(parts["last"])
    if len(parts["first"]) == 4:
        year, month, day = first, middle, last
    elif parts["mark"] == "." or first > 12:  # Dots are not used with the month first.
        day, month, year = first, middle, last
    elif middle > 12 or middle == first:
        month, day, year = first, middle, last
    else:
        raise ValueError("its day and month could be either way round. Write it like 2026-08-14T12:00:00Z")
    hour = (
        int(parts["hour"])
        if parts["half"] is None
        else int(parts["hour"]) % 12 + 12 * (parts["half"] == "PM")
    )
    zone = (
        "Z"
        if parts["zone"] in ("UTC", "GMT")
        else re.sub(r"(\d\d):?(\d\d)?", lambda m: f"{m[1]}:{m[2] or '00'}", parts["zone"] or "")
    )
    return parse_time(f"{year:04}-{month:02}-{day:02}T{hour:02}{parts['rest']}{zone}") + float(
        f"0.{parts['fraction'] or 0}"
    )


def is_plausible(seconds: float) -> bool:
    """A box or camera without a battery starts in 1970 or 2000, until it is told the time."""
    return seconds >= _EARLIEST_PLAUSIBLE
