"""What the page and `coatprint herd` show of the herd. It only reads, and stays quick in a large record."""

import itertools
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from coatprint.herd.store import PHOTOS, HerdStore
from coatprint.herd.tags import Tags
from coatprint.times import format_time

Json = dict[str, Any]
Order = Literal["name", "seen", "enrolled"]
Show = Literal["herd", "overdue", "retired", "all"]
Cursor = tuple[float, int]  # A sighting's time and row.

HOUR, DAY = 3600.0, 86_400.0
# She is overdue after this many times her longest absence in the week before, if she had two of an hour.
OVERDUE, LEAST_ABSENCES, USUAL_SECONDS, USUAL_SIGHTINGS = 1.5, 2, 7 * DAY, 200

_COWS = """
SELECT cows.id, name, tag, retired, enrolled, max(
    coalesce((SELECT max(end) FROM sightings WHERE cow = cows.id), 0),
    coalesce((SELECT max((SELECT max(end) FROM sightings WHERE cow = alias.id))
              FROM cows alias WHERE alias.merged_into = cows.id), 0)
) FROM cows LEFT JOIN tags ON tags.cow = cows.id WHERE merged_into ISNULL AND {} ORDER BY cows.rowid
"""
_HERS = "s.cow IN (SELECT id FROM cows WHERE id = :cow OR merged_into = :cow)"
_SIGHTINGS = """
SELECT s.id, track, camera, start + skew, end + skew, now.id, tag, now.name, fixed, looks.id, s.rowid FROM (
    SELECT rowid, * FROM sightings s WHERE {} ORDER BY {}(end + skew) DESC, rowid DESC LIMIT :limit
) s LEFT JOIN cows ON cows.id = s.cow LEFT JOIN cows now ON now.id = coalesce(cows.merged_into, cows.id)
LEFT JOIN (SELECT cow, tag FROM tags) tags ON tags.cow = now.id LEFT JOIN looks ON sighting = s.id
ORDER BY end + skew DESC, s.rowid DESC
"""


class Entry(NamedTuple):
    cow: str
    name: str | None
    tag: str | None
    retired: bool
    enrolled: float
    last: float  # The end of her last sighting on the box's steady clock, or 0.


class Browser:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._store, self._sql = HerdStore(database), database.execute

    def cows(self, search: str = "", show: Show = "herd", order: Order = "name") -> list[Entry]:
        where = {"retired": "retired", "all": "1"}.get(show, "NOT retired")
        cows: Iterable[Entry] = map(Entry._make, self._sql(_COWS.format(where)))
        if text := " ".join(search.casefold().split()):
            by_alias, in_tag = self._store.with_id(text), text.replace(" ", "").upper()
            cows = (
                each
                for each in cows
                if text in (each.name or "").casefold()
                or in_tag in (each.tag or "")
                or each.cow == by_alias
                or (len(text) > 3 and each.cow.startswith(text))
            )
        if show == "overdue":
            now = self._now()
            cows = (each for each in cows if self._usual_absence(each, now))
        if order == "name":  # Of two numbers the shorter comes first.
            return sorted(cows, key=lambda e: (not e.name, _natural(e.name), not e.tag, _natural(e.tag)))
        return sorted(cows, key=lambda each: -(each.last if order == "seen" else each.enrolled))

    def entry(self, cow: str) -> Entry:
        return Entry._make(self._sql(_COWS.format("cows.id = ?"), (cow,)).fetchone())

    def described(self, cows: Iterable[Entry]) -> Iterator[Json]:
        now = self._now()
        for each in cows:
            query = f"SELECT end + skew, camera FROM sightings s WHERE {_HERS} AND end = :end AND end > 0"
            seen, camera = self._sql(query, {"cow": each.cow, "end": each.last}).fetchone() or (None, None)
            look = self._sql("SELECT min(id) FROM looks WHERE gallery_of = ?", (each.cow,)).fetchone()[0]
            usual = None if each.retired else self._usual_absence(each, now)
            yield {
                "cow": each.cow,
                "name": each.name,
                "tag": each.tag,
                "retired": bool(each.retired),
                "enrolled": format_time(each.enrolled),
                "last_seen": seen and format_time(seen),
                "camera": camera,
                "overdue": usual is not None,
                "usual_absence_hours": usual and round(usual / HOUR, 1),
                "picture": picture_url(look),
            }

    def cow(self, cow: str) -> Json:
        (described,) = self.described([self.entry(cow)])
        looks = self._sql(
            "SELECT looks.id, track, camera, end + skew FROM looks JOIN sightings s ON s.id = sighting "
            "WHERE gallery_of = ? ORDER BY looks.id",
            (cow,),
        )
        gallery = [
            {
                "picture": picture_url(look),
                "track": track,
                "camera": None if camera == PHOTOS else camera,
                "time": None if camera == PHOTOS else format_time(seen),
            }
            for look, track, camera, seen in looks
        ]
        return described | {"aliases": self._store.aliases_of(cow), "gallery": gallery}

    @cached_property
    def _merged(self) -> set[str]:
        return set(self._store.aliases().values())

    def _now(self) -> float:
        """The latest sighting of any cow. While the box sees none, no cow is missed more than another."""
        latest = f"SELECT end FROM sightings WHERE camera != '{PHOTOS}' ORDER BY rowid DESC LIMIT 1"
        return float((self._sql(latest).fetchone() or [0])[0])

    def _usual_absence(self, cow: Entry, now: float) -> float | None:
        """Return her longest absence of late, if she is overdue."""
        if (enough := (now - cow.last) / OVERDUE) <= HOUR:
            return None
        hers = _HERS if cow.cow in self._merged else "cow = :cow"  # One id's come in order, and few are read.
        ends = self._sql(
            f"SELECT end FROM sightings s WHERE {hers} AND end > :since ORDER BY end DESC LIMIT :count",
            {"cow": cow.cow, "since": max(0, cow.last - USUAL_SECONDS), "count": USUAL_SIGHTINGS},
        )
        absences = []
        for (later,), (earlier,) in itertools.pairwise(ends):
            if later - earlier >= enough:
                return None
            absences += [later - earlier] * (later - earlier >= HOUR)
        return max(absences) if len(absences) >= LEAST_ABSENCES else None

    def sightings(
        self,
        limit: int,
        cow: str | None = None,
        camera: str | None = None,
        since: float | None = None,
        until: float | None = None,
        before: Cursor | None = None,
    ) -> tuple[list[Json], Cursor | None]:
        """Return the latest, newest first, as they stand after all corrections, and where the next begin."""
        plus = "+" if cow else ""  # It keeps SQLite to the index of cows, who have few sightings each.
        conditions = {
            f"+camera != '{PHOTOS}'": True,
            _HERS: cow,
            f"{plus}camera = :camera": camera,
            f"{plus}(end + skew) >= :since": since is not None,
            f"{plus}(end + skew) < :until": until is not None,
            f"{plus}(end + skew) <= :end AND (end + skew < :end OR rowid < :row)": before,
        }
        end, row = before or (None, None)
        values = {"cow": cow, "camera": camera, "since": since, "until": until, "end": end, "row": row}
        query = _SIGHTINGS.format(" AND ".join(each for each in conditions if conditions[each]), plus)
        rows = self._sql(query, values | {"limit": limit + 1}).fetchall()
        found = [
            {
                "id": sighting,
                "track": track,
                "camera": where,
                "start": format_time(start),
                "end": format_time(ended),
                "cow": whose,
                "tag": tag,
                "name": name,
                "by": "person" if is_fixed else "model",
                "picture": picture_url(look),
            }
            for sighting, track, where, start, ended, whose, tag, name, is_fixed, look, _ in rows[:limit]
        ]
        return found, (rows[limit - 1][4], rows[limit - 1][-1]) if len(rows) > limit else None

    def picture(self, look: int) -> bytes | None:
        """Return the middle crop of a look."""
        crops = self._sql("SELECT jpeg FROM crops WHERE look = ? ORDER BY rowid", (look,)).fetchall()
        return crops[len(crops) // 2][0] if crops else None

    def quality(self, days: int) -> Json:
        """Count by the box's local days, up to the last on which it saw a cow."""
        last = self._sql("SELECT max(hour) FROM tallies").fetchone()[0] or 0
        dates = {hour: _date(hour) for hour in range(last - 24 * days - 1, last + 1)}
        shown, seen, named = sorted({*dates.values()})[-days:], Counter[Any](), Counter[Any]()
        rows = self._sql("SELECT * FROM tallies WHERE hour >= ?", (min(dates),))
        for hour, camera, sightings, with_name in rows:
            seen[dates[hour], camera] += sightings
            named[dates[hour], camera] += with_name
        return {
            "days": [
                {"day": day, "camera": camera, "sightings": count, "named": named[day, camera]}
                for (day, camera), count in sorted(seen.items())
                if day in shown
            ],
            "tag_checks": Tags(self._store.database).agreement()._asdict(),
        }

    def last_edit(self) -> str | None:
        row = self._sql("SELECT json_extract(before, '$.done') FROM edits ORDER BY id DESC").fetchone()
        return row[0] if row else None


def picture_url(look: int | None) -> str | None:
    return f"/api/pictures/{look}.jpg" if look else None


def _natural(text: str | None) -> tuple[int, str]:
    return len(text) if text and text.isdigit() else 100, (text or "").casefold()


def _date(hour: int) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(max(0, hour) * HOUR))
