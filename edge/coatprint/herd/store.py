"""The herd's tables: cows, sightings, and each sighting's look with its crops.

Nothing here commits: a change joins the transaction that also records its events.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.conditions import Conditions
from coatprint.pictures import as_jpeg, from_jpeg
from coatprint.tracking.coat import Shot

PART_SECONDS = 600.0  # A long stay is recorded in parts of this length.
PHOTOS = (
    ""  # The camera of a sighting that only holds a photo which she was enrolled from. It is not published.
)
_LONGEST_SIGHTING = 2 * PART_SECONDS
_STAY = "s.id, track, camera, start, end, arrived, footage, skew"
_HERS = "cow IN (SELECT id FROM cows WHERE id = ?1 OR merged_into = ?1)"
_SEEN = f"camera != '{PHOTOS}'"
# The sightings that shared a picture with one of a cow's latest: ?1 is the cow, and ?2 how many of hers.
_BESIDE = f"""
FROM (
    SELECT rowid AS number FROM sightings WHERE {_HERS} ORDER BY end DESC LIMIT ?2
) CROSS JOIN sightings s ON s.rowid = number
CROSS JOIN sightings other ON other.footage = s.footage AND other.track != s.track
AND other.end BETWEEN s.arrived AND s.end + {_LONGEST_SIGHTING} AND other.start <= s.end
"""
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


@dataclass(frozen=True)
class Stay:
    """A sighting's time and place."""

    id: str
    track: str
    camera: str
    start: float
    end: float
    arrived: float  # When the track began, which for a later part of a long stay is before `start`.
    footage: str  # Names one camera's unbroken time line. Files and clocks can show the same time twice.
    skew: float = 0.0  # Added to its times, it gives those of the box's clock.

    def meets(self, other: "Stay") -> bool:
        """Tell whether the two were in one picture together, and so are different cows."""
        at_once = self.arrived <= other.end and other.arrived <= self.end
        return at_once and self.footage == other.footage and self.track != other.track


@dataclass(frozen=True, eq=False)
class Look:
    id: int
    stay: Stay
    vector: Floats
    enrollable: bool


@dataclass(frozen=True)
class Record:
    stay: Stay
    visit: str
    cow: str | None
    look: Look | None
    is_fixed: bool = False  # A person has said who she is.


class HerdStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self._sql = database, database.execute

    @cached_property
    def crop_bytes(self) -> int:
        return int(self._sql("SELECT total(bytes) FROM looks").fetchone()[0])

    def count_crop_bytes(self) -> None:
        """Call this after a write that was rolled back."""
        vars(self).pop("crop_bytes", None)

    # Cows

    def add_cow(self, cow: str, time: float) -> None:
        self._sql("INSERT INTO cows (id, enrolled) VALUES (?, ?)", (cow, time))

    def cows(self) -> list[str]:
        return [cow for (cow,) in self._sql("SELECT id FROM cows WHERE merged_into IS NULL ORDER BY rowid")]

    def id_now(self, cow: str) -> str:
        return str(self._sql("SELECT coalesce(merged_into, id) FROM cows WHERE id = ?", (cow,)).fetchone()[0])

    def count_cows(self, retired: bool = True) -> int:
        query = "SELECT count(*) FROM cows WHERE merged_into IS NULL AND retired <= ?"
        return int(self._sql(query, (retired,)).fetchone()[0])

    def oldest_first(self, cows: tuple[str, ...]) -> list[str]:
        return [cow for (cow,) in self._sql("SELECT id FROM cows WHERE id IN (?, ?) ORDER BY rowid", cows)]

    def merge(self, cow: str, into: str) -> None:
        """Make `cow` an alias. Her sightings keep her id, so that a merge can be undone."""
        self._sql("UPDATE cows SET merged_into = ?2 WHERE id = ?1 OR merged_into = ?1", (cow, into))

    def unmerge(self, cow: str, aliases: Iterable[str]) -> None:
        self._sql("UPDATE cows SET merged_into = NULL WHERE id = ?", (cow,))
        self.database.executemany("UPDATE cows SET merged_into = ? WHERE id = ?", [(cow, a) for a in aliases])

    def names(self) -> dict[str, str]:
        return dict(self._sql("SELECT id, name FROM cows WHERE name NOTNULL"))

    def name_of(self, cow: str) -> str | None:
        name: str | None = self._sql("SELECT name FROM cows WHERE id = ?", (cow,)).fetchone()[0]
        return name

    def name_cow(self, cow: str, name: str | None) -> None:
        self._sql("UPDATE cows SET name = ? WHERE id = ?", (name, cow))

    def with_id(self, text: str) -> str | None:
        row = self._sql("SELECT coalesce(merged_into, id) FROM cows WHERE id = ?", (text.lower(),)).fetchone()
        return row[0] if row else None

    def cows_called(self, text: str) -> list[str]:
        """Return the cow with this id, or else all with this tag or name. Case does not count."""
        if cow := self.with_id(text):
            return [cow]
        by_tag = self._sql("SELECT cow FROM tags WHERE tag = ?", (text.replace(" ", "").upper(),)).fetchall()
        by_name = [cow for cow, name in self.names().items() if name.casefold() == text.casefold()]
        return sorted({*by_name, *(cow for (cow,) in by_tag)})

    def is_retired(self, cow: str) -> bool:
        return bool(self._sql("SELECT retired FROM cows WHERE id = ?", (cow,)).fetchone()[0])

    def retire(self, cow: str, is_retired: bool) -> None:
        self._sql("UPDATE cows SET retired = ? WHERE id = ?", (is_retired, cow))

    def out_of_use(self) -> set[str]:
        return {cow for (cow,) in self._sql("SELECT id FROM cows WHERE merged_into NOTNULL OR retired")}

    def tell_apart(self, cow: str, other: str, are_two: bool) -> None:
        self._sql("DELETE FROM apart WHERE cow = ? AND other = ?", (cow, other))
        if are_two:
            self._sql("INSERT INTO apart VALUES (?, ?)", (cow, other))

    def were_told_apart(self, cow: str, other: str) -> bool:
        return other in self.told_apart_from(cow) or cow in self.told_apart_from(other)

    def told_apart_from(self, cow: str) -> set[str]:
        """Each pair is listed under only one of the two."""
        query = f"SELECT coalesce(merged_into, id) FROM apart JOIN cows ON id = other WHERE {_HERS}"
        return {other for (other,) in self._sql(query, (cow,))}

    def rival(self, cow: str) -> float | None:
        """Return the highest similarity to her that another cow is known to have reached."""
        query = "SELECT max(rival) FROM cows WHERE id = ?1 OR merged_into = ?1"
        similarity: float | None = self._sql(query, (cow,)).fetchone()[0]
        return similarity

    def note_rival(self, cow: str, similarity: float) -> None:
        self._sql("UPDATE cows SET rival = max(coalesce(rival, -1), ?) WHERE id = ?", (similarity, cow))

    def aliases(self) -> dict[str, str]:
        return dict(self._sql("SELECT id, merged_into FROM cows WHERE merged_into IS NOT NULL"))

    def aliases_of(self, cow: str) -> list[str]:
        return [alias for (alias,) in self._sql("SELECT id FROM cows WHERE merged_into = ?", (cow,))]

    # Sightings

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
            (stay.footage, stay.arrived, stay.end + _LONGEST_SIGHTING, stay.end, stay.track),
        )
        return {cow for (cow,) in rows}

    def tracks_near(self, cow: str, time: float, reach: float) -> dict[str, str]:
        """Return her tracks that ended within `reach` seconds of a time, each with its camera."""
        query = f"SELECT track, camera FROM sightings WHERE {_HERS} AND end BETWEEN ?2 - ?3 AND ?2 + ?3"
        return dict(self._sql(query, (cow, time, reach)))

    def ever_met(self, cow: str) -> set[str]:
        """Return the cows that were lately in one picture with her, and so are surely others."""
        query = f"SELECT coalesce(merged_into, cows.id) {_BESIDE} JOIN cows ON cows.id = other.cow"
        return {other for (other,) in self._sql(query, (cow, _RECENT_SIGHTINGS))}

    def stays(self, cow: str) -> Iterator[Stay]:
        query = f"SELECT {_STAY} FROM sightings s WHERE {_HERS} AND {_SEEN} ORDER BY end DESC LIMIT ?2"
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
        latest = self._rows(f"{_HERS} AND looks.id NOTNULL", "end DESC", count, cow)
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
                    vector and Look(look, stay, _unpacked(vector), bool(fit)),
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

    def tag_of(self, cow: str) -> str | None:
        tag: str | None = self._sql("SELECT max(tag) FROM tags WHERE cow = ?", (cow,)).fetchone()[0]
        return tag

    def last_stays(self) -> dict[str, Stay]:
        rows = self._sql(
            f"SELECT coalesce(merged_into, cows.id), {_STAY} FROM cows "
            "JOIN sightings s "
            "ON s.rowid = (SELECT rowid FROM sightings WHERE cow = cows.id ORDER BY end DESC LIMIT 1) "
            "WHERE NOT (SELECT retired FROM cows now WHERE now.id = coalesce(cows.merged_into, cows.id)) "
            f"AND {_SEEN} ORDER BY end"
        )
        return {cow: Stay(*stay) for cow, *stay in rows}

    # Looks

    def add_look(self, stay: Stay, vector: Floats, shots: Sequence[Shot], enrollable: bool) -> Look:
        jpegs = [as_jpeg(shot.crop) for shot in shots]
        self.crop_bytes += (size := sum(map(len, jpegs)))
        values = (stay.id, enrollable, size, _packed(vector))
        look = self._sql(
            "INSERT INTO looks (sighting, enrollable, bytes, vector) VALUES (?, ?, ?, ?)", values
        ).lastrowid
        assert look is not None
        for jpeg, shot in zip(jpegs, shots, strict=True):
            self._sql("INSERT INTO crops VALUES (?, ?, ?, ?, ?)", (look, jpeg, *shot.conditions))
        return Look(look, stay, vector, enrollable)

    def set_gallery(self, look: int, cow: str | None) -> None:
        self._sql("UPDATE looks SET gallery_of = ? WHERE id = ?", (cow, look))

    def gallery(self, of: str | None = None) -> Iterator[tuple[str, int, Floats, float]]:
        """Yield each look with its cow, vector and time: one cow's, or all that are matched."""
        rows = self._sql(
            "SELECT gallery_of, looks.id, vector, end FROM looks CROSS JOIN sightings s ON s.id = sighting "
            "CROSS JOIN cows ON cows.id = gallery_of "
            f"WHERE {'gallery_of = ?' if of else 'gallery_of NOTNULL AND NOT retired'} ORDER BY looks.id",
            (of,) if of else (),
        )
        return ((cow, look, _unpacked(vector), time) for cow, look, vector, time in rows)

    def dimensions(self) -> int:
        row = self._sql("SELECT length(vector) / 4 FROM looks WHERE gallery_of NOTNULL").fetchone()
        return int(row[0]) if row else 1

    def last_look(self) -> int:
        return int(self._sql("SELECT coalesce(max(id), 0) FROM looks").fetchone()[0])

    def has_look(self, look: int) -> bool:
        return bool(self._sql("SELECT 1 FROM looks WHERE id = ?", (look,)).fetchone())

    def look_of(self, sighting: str) -> int | None:
        look: int | None = self._sql("SELECT max(id) FROM looks WHERE sighting = ?", (sighting,)).fetchone()[
            0
        ]
        return look

    def oldest_spare_look(self, but: Collection[int]) -> int | None:
        spare = self._sql(
            "SELECT id FROM looks WHERE gallery_of IS NULL ORDER BY id LIMIT ?", (len(but) + 1,)
        )
        return next((look for (look,) in spare.fetchall() if look not in but), None)

    def bytes_of_last_looks(self, candidate: int) -> int:
        """Return the size of what could never be deleted if this look became a new cow's first."""
        firsts = "SELECT min(id) FROM looks WHERE gallery_of IS NOT NULL GROUP BY gallery_of"
        return int(
            self._sql(
                f"SELECT total(bytes) FROM looks WHERE id = ? OR id IN ({firsts})", (candidate,)
            ).fetchone()[0]
        )

    def delete_look(self, look: int) -> None:
        self.crop_bytes -= self._sql("SELECT bytes FROM looks WHERE id = ?", (look,)).fetchone()[0]
        self._sql("DELETE FROM looks WHERE id = ?", (look,))

    def delete_sighting(self, sighting: str) -> None:
        self._sql("DELETE FROM sightings WHERE id = ?", (sighting,))

    def crops(self, look: int) -> list[Image]:
        return [crop for crop, _ in self.crops_with_conditions(look)]

    def crops_with_conditions(self, look: int) -> list[tuple[Image, Conditions]]:
        rows = self._sql(
            "SELECT jpeg, celsius, night, heading FROM crops WHERE look = ? ORDER BY rowid", (look,)
        )
        return [(crop, Conditions(*rest)) for jpeg, *rest in rows if (crop := from_jpeg(jpeg)) is not None]

    def looks_in_use(self, unnamed: int) -> list[int]:
        """Return the looks that matching uses: the galleries', and so many of the latest without a name."""
        in_galleries = self._sql("SELECT id FROM looks WHERE gallery_of IS NOT NULL")
        return [look for (look,) in in_galleries] + [
            each.look.id for each in self.unnamed(unnamed) if each.look
        ]

    def named_looks(self, cows: int, each: int) -> dict[int, str]:
        """Return the latest looks of the cows who were seen last, oldest first, with whose they are."""
        rows = self._sql(
            "SELECT looks.id, coalesce(merged_into, cow) FROM looks "
            "CROSS JOIN sightings s ON s.id = sighting CROSS JOIN cows ON cows.id = cow "
            "ORDER BY looks.id DESC"
        )
        looks: dict[str, list[int]] = {}
        for look, cow in rows:
            if (cow in looks or len(looks) < cows) and len(looks.setdefault(cow, [])) < each:
                looks[cow].append(look)
        return dict(sorted((look, cow) for cow, hers in looks.items() for look in hers))

    def replace_vectors(self, vectors: Mapping[int, Floats]) -> None:
        """Keep these vectors of a new embedder, and forget all that the old one made."""
        self._sql("UPDATE looks SET vector = NULL WHERE vector IS NOT NULL")
        for look, vector in vectors.items():
            self._sql("UPDATE looks SET vector = ? WHERE id = ?", (_packed(vector), look))
        self._sql("UPDATE looks SET gallery_of = NULL WHERE vector IS NULL AND gallery_of IS NOT NULL")
        rivalled = self._sql(
            "SELECT DISTINCT coalesce(merged_into, id) FROM cows WHERE rival IS NOT NULL"
        ).fetchall()
        self._sql("UPDATE cows SET rival = NULL")
        for (cow,) in rivalled:
            # Her look-alike is among those who were seen with her, and is measured afresh.
            hers = [
                vectors[look] for (look,) in self._sql("SELECT id FROM looks WHERE gallery_of = ?", (cow,))
            ]
            beside = self._sql(f"SELECT looks.id {_BESIDE} JOIN looks ON sighting = other.id", (cow, -1))
            others = [vectors[look] for (look,) in beside if look in vectors]
            if hers and others:
                self.note_rival(cow, float((np.array(hers) @ np.array(others).T).max()))


def _packed(vector: Floats) -> bytes:
    return vector.astype("<f4").tobytes()


def _unpacked(blob: bytes) -> Floats:
    return np.frombuffer(blob, "<f4")
