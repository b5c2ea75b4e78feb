"""The cows: their ids, aliases, names and look-alikes."""

from collections.abc import Iterable

from coatprint.herd.store.base import HERS, Table


class Cows(Table):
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
        query = f"SELECT coalesce(merged_into, id) FROM apart JOIN cows ON id = other WHERE {HERS}"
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

    def tag_of(self, cow: str) -> str | None:
        tag: str | None = self._sql("SELECT max(tag) FROM tags WHERE cow = ?", (cow,)).fetchone()[0]
        return tag
