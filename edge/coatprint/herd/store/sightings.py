"""The sightings: who was where and when, and beside whom."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple

from coatprint.herd.store.base import (
    BESIDE,
    HERS,
    LONGEST_SIGHTING,
    PHOTOS,
    Look,
    Record,
    Stay,
    Table,
    unpacked,
)

_STAY = "s.id, track, camera, start, end, arrived, footage, skew"
_SEEN = f"camera != '{PHOTOS}'"
_RECENT_SIGHTINGS = 200
RELOADED = 2000  # Sightings that are read at a start, to hand off from.
# A sighting stays if it is among those, has crops, or is its cow's last.
_FORGET = f"""
DELETE FROM sightings AS s WHERE rowid >= coalesce((SELECT rowid FROM sightings WHERE id = ?), 0)
AND rowid <= min((SELECT rowid FROM sightings WHERE id = ?), (SELECT max(rowid) FROM sightings) - {RELOADED})
AND NOT EXISTS (SELECT 1 FROM looks WHERE sighting = s.id)
AND (cow ISNULL OR EXISTS (SELECT 1 FROM sightings later WHERE later.cow = s.cow AND later.end > s.end))
RETURNING track
"""


class Sightings(Table):
    def add_sighting(self, stay: Stay, cow: str | None) -> None:
        columns = _STAY.removeprefix("s.")
        self._sql(f"INSERT INTO sightings ({columns}, cow) VALUES ({'?, ' * 8}?)", (*astuple(stay), cow))

    def latest_time(self) -> float:
        latest = f"SELECT end FROM sightings ORDER BY rowid DESC LIMIT {RELOADED}"
        return float(self._sql(f"SELECT coalesce(max(end), 0) FROM ({latest})").fetchone()[0])

    def forget_sightings(self, first: str | None, last: str) -> None:
        """Delete those that were recorded from one to another, with their reads. None is the very first."""
        orphaned = (
            "DELETE FROM reads WHERE track = ?1 AND NOT EXISTS (SELECT 1 FROM sightings WHERE track = ?1)"
        )
        self.database.executemany(orphaned, self._sql(_FORGET, (first, last)).fetchall())

    def join(self, tracks: Iterable[str], visit: str) -> None:
        for track in tracks:
            self._sql("UPDATE sightings SET visit = ? WHERE track = ?", (visit, track))

    def name_sighting(self, sighting: str, cow: str | None) -> None:
        self._sql("UPDATE sightings SET cow = ? WHERE id = ?", (cow, sighting))

    def as_recorded(self, sighting: str) -> tuple[str, bool]:
        """Return the id that a named sighting has, though it be an alias, and whether a person gave it."""
        cow, is_fixed = self._sql("SELECT cow, fixed FROM sightings WHERE id = ?", (sighting,)).fetchone()
        return cow, bool(is_fixed)

    def fix_sighting(self, sighting: str, is_fixed: bool) -> None:
        self._sql("UPDATE sightings SET fixed = ? WHERE id = ?", (is_fixed, sighting))

    def stay(self, sighting: str) -> Stay | None:
        row = self._sql(f"SELECT {_STAY} FROM sightings s WHERE id = ?", (sighting,)).fetchone()
        return Stay(*row) if row else None

    def companions(self, stay: Stay) -> set[str]:
        """Return the cows that were recorded in one picture with this stay."""
        rows = self._sql(
            "SELECT coalesce(merged_into, cow) FROM sightings JOIN cows ON cows.id = cow "
            "WHERE footage = ? AND end BETWEEN ? AND ? AND start <= ? AND track != ?",
            (stay.footage, stay.arrived, stay.end + LONGEST_SIGHTING, stay.end, stay.track),
        )
        return {cow for (cow,) in rows}

    def companions_of(self, records: Iterable[Record]) -> set[str]:
        return {cow for each in records for cow in self.companions(each.stay)}

    def tracks_near(self, cow: str, time: float, reach: float) -> dict[str, str]:
        """Return her tracks that ended within `reach` seconds of a time, each with its camera."""
        query = f"SELECT track, camera FROM sightings WHERE {HERS} AND end BETWEEN ?2 - ?3 AND ?2 + ?3"
        return dict(self._sql(query, (cow, time, reach)))

    def ever_met(self, cow: str) -> set[str]:
        """Return the cows that were lately in one picture with her, and so are surely others."""
        query = f"SELECT coalesce(merged_into, cows.id) {BESIDE} JOIN cows ON cows.id = other.cow"
        return {other for (other,) in self._sql(query, (cow, _RECENT_SIGHTINGS))}

    def stays(self, cow: str) -> Iterator[Stay]:
        query = f"SELECT {_STAY} FROM sightings s WHERE {HERS} AND {_SEEN} ORDER BY end DESC LIMIT ?2"
        return (Stay(*row) for row in self._sql(query, (cow, _RECENT_SIGHTINGS)))

    def latest_names(self) -> Iterator[tuple[str, str, float, float, str | None]]:
        """Yield each sighting's camera, track, arrival, end and cow, the last recorded first."""
        return self._sql(
            "SELECT camera, track, arrived, end, coalesce(merged_into, cow) "
            "FROM sightings s LEFT JOIN cows ON cows.id = cow ORDER BY s.rowid DESC"
        )

    def latest(self, count: int) -> list[Record]:
        """Return the sightings that were recorded last, oldest first."""
        return self._records(_SEEN, "s.rowid", count)

    def unnamed(self, count: int) -> list[Record]:
        """Return the latest sightings that have a look and no name, oldest first."""
        return self._records("cow ISNULL AND vector NOTNULL", "looks.id", count)

    def with_crops(self, count: int) -> list[tuple[Record, int]]:
        """Return the latest sightings that have crops, newest first, each with its look's id."""
        return self._rows("looks.id NOTNULL", "looks.id DESC", count)

    def first_and_latest(self, cow: str, count: int) -> dict[int, Record]:
        """Return her sightings that have crops by their look's id, oldest first."""
        first = self._rows("gallery_of = ?1", "looks.id", 1, cow)
        latest = self._rows(f"{HERS} AND looks.id NOTNULL", "end DESC", count, cow)
        return {look: record for record, look in first + latest[::-1]}

    def on_track(self, track: str) -> list[Record]:
        return self._records("track = ?1", "s.rowid", -1, track)

    def with_look(self, look: int) -> Record | None:
        return next(iter(self._records(f"looks.id = {look:d}", "s.rowid", 1)), None)

    def visit_of(self, track: str) -> list[Record]:
        """Return the sightings of the visit that a track belongs to."""
        return self._records(
            "track = ?1 OR visit = (SELECT max(visit) FROM sightings WHERE track = ?1)", "s.rowid", 200, track
        )

    def _records(self, where: str, order: str, count: int, *values: str) -> list[Record]:
        return [record for record, _ in self._rows(where, f"{order} DESC", count, *values)][::-1]

    def _rows(self, where: str, order: str, count: int, *values: str) -> list[tuple[Record, int]]:
        """A record has a look only if that has a vector."""
        rows = self._sql(
            "SELECT coalesce(visit, track), coalesce(merged_into, cow), looks.id, vector, enrollable, fixed, "
            f"{_STAY} FROM sightings s LEFT JOIN looks ON sighting = s.id LEFT JOIN cows ON cows.id = cow "
            f"WHERE {where} ORDER BY {order} LIMIT {count}",
            values,
        )
        return [
            (
                Record(
                    stay := Stay(*rest),
                    visit,
                    cow,
                    vector and Look(look, stay, unpacked(vector), bool(fit)),
                    bool(fixed),
                ),
                look,
            )
            for visit, cow, look, vector, fit, fixed, *rest in rows
        ]

    def last_on(self, camera: str, sighting: str | None) -> tuple[Stay, str | None] | None:
        """Return a camera's latest sighting, or this one if that is known, and whose it is now."""
        row = self._sql(
            f"SELECT coalesce(merged_into, cow), {_STAY} FROM sightings s LEFT JOIN cows ON cows.id = cow "
            "WHERE s.id = "
            "coalesce(?2, (SELECT id FROM sightings WHERE camera = ?1 ORDER BY end + skew DESC))",
            (camera, sighting),
        ).fetchone()
        return (Stay(*row[1:]), row[0]) if row else None

    def last_stays(self) -> dict[str, Stay]:
        rows = self._sql(
            f"SELECT coalesce(merged_into, cows.id), {_STAY} FROM cows "
            "JOIN sightings s "
            "ON s.rowid = (SELECT rowid FROM sightings WHERE cow = cows.id ORDER BY end DESC LIMIT 1) "
            "WHERE NOT (SELECT retired FROM cows now WHERE now.id = coalesce(cows.merged_into, cows.id)) "
            f"AND {_SEEN} ORDER BY end"
        )
        return {cow: Stay(*stay) for cow, *stay in rows}

    def delete_sighting(self, sighting: str) -> None:
        self._sql("DELETE FROM sightings WHERE id = ?", (sighting,))
