"""Each sighting's look, which is its vector and its crops, and the galleries that looks make up."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from coatprint.arrays import Floats, Image
from coatprint.conditions import Conditions
from coatprint.herd.store.base import BESIDE, Look, Stay, packed, unpacked
from coatprint.herd.store.cows import Cows
from coatprint.herd.store.sightings import Sightings
from coatprint.pictures import as_jpeg, from_jpeg
from coatprint.tracking.coat import Shot


class Looks(Cows, Sightings):
    @cached_property
    def crop_bytes(self) -> int:
        return int(self._sql("SELECT total(bytes) FROM looks").fetchone()[0])

    def count_crop_bytes(self) -> None:
        """Call this after a write that was rolled back."""
        vars(self).pop("crop_bytes", None)

    def add_look(self, stay: Stay, vector: Floats, shots: Sequence[Shot], enrollable: bool) -> Look:
        jpegs = [as_jpeg(shot.crop) for shot in shots]
        self.crop_bytes += (size := sum(map(len, jpegs)))
        values = (stay.id, enrollable, size, packed(vector))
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
        return ((cow, look, unpacked(vector), time) for cow, look, vector, time in rows)

    def dimensions(self) -> int:
        row = self._sql("SELECT length(vector) / 4 FROM looks WHERE gallery_of NOTNULL").fetchone()
        return int(row[0]) if row else 1

    def last_look(self) -> int:
        return int(self._sql("SELECT coalesce(max(id), 0) FROM looks").fetchone()[0])

    def has_look(self, look: int) -> bool:
        return bool(self._sql("SELECT 1 FROM looks WHERE id = ?", (look,)).fetchone())

    def look_of(self, sighting: str) -> int | None:
        query = "SELECT max(id) FROM looks WHERE sighting = ?"
        look: int | None = self._sql(query, (sighting,)).fetchone()[0]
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
            self._sql("UPDATE looks SET vector = ? WHERE id = ?", (packed(vector), look))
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
            beside = self._sql(f"SELECT looks.id {BESIDE} JOIN looks ON sighting = other.id", (cow, -1))
            others = [vectors[look] for (look,) in beside if look in vectors]
            if hers and others:
                self.note_rival(cow, float((np.array(hers) @ np.array(others).T).max()))
