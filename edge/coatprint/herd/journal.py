"""Keeps what each of a person's edits has overwritten, and takes them back, the last first."""

from collections.abc import Callable

from pydantic import Field

from coatprint.errors import CoatprintError
from coatprint.herd.register import Register
from coatprint.herd.store import HerdStore
from coatprint.herd.tags import Tags
from coatprint.schema import Strict

UNDOABLE = 1000


class CowBefore(Strict):
    name: str | None
    tag: str | None
    is_tag_fixed: bool
    aliases: list[str]
    looks: list[int]
    is_retired: bool = False
    # What the edit left alone is not restored, since a read may have bound a tag meanwhile.
    kept_name: bool = False
    kept_tag: bool = False


class Before(Strict):
    """What an edit has overwritten."""

    action: str
    done: str = ""
    cows: dict[str, CowBefore] = Field(default_factory=dict)
    last_look: int = 2**62
    were_apart: bool = False
    gone: str | None = None  # The id that a merge made an alias.
    made: str | None = None  # The id that a split or photos made.
    # By sighting: whose it was, and whether a person had said so.
    moved: dict[str, tuple[str, bool]] = Field(default_factory=dict)
    vouched: list[str] = Field(default_factory=list)  # Sightings that no person had spoken for.
    photos: list[str] = Field(default_factory=list)
    listed: dict[str, str | None] = Field(default_factory=dict)


class Journal:
    def __init__(self, store: HerdStore, tags: Tags, register: Register, touch: Callable[[str], str]) -> None:
        """`touch` reads a cow's looks into the register's gallery."""
        self._store, self._tags, self._register, self._touch = store, tags, register, touch
        self._sql = store.database.execute

    def keep(self, before: Before) -> None:
        self._sql("INSERT INTO edits VALUES (NULL, ?)", (before.model_dump_json(),))
        self._sql("DELETE FROM edits WHERE id <= last_insert_rowid() - ?", (UNDOABLE,))

    def undo(self) -> str:
        """The model has gone on meanwhile, so an id may have become an alias, and a look may be gone."""
        store, register = self._store, self._register
        row = self._sql(
            "DELETE FROM edits WHERE id = (SELECT max(id) FROM edits) RETURNING before"
        ).fetchall()
        if not row:
            raise CoatprintError("There is no edit to undo.")
        before = Before.model_validate_json(row[0][0])
        for cow in filter(None, [*before.cows, before.made]):
            self._touch(cow)
            self._touch(store.id_now(cow))
        for tag, name in before.listed.items():
            holder = self._tags.holder(tag)
            if (
                holder
                and holder not in before.cows
                and register.names.get(holder) == self._tags.listed_name(tag)
            ):
                register.name(holder, name)  # She has taken it from the list since.
        for sighting in before.vouched:
            store.fix_sighting(sighting, False)
        if before.gone:
            # What she has learned since may show either cow, and would bring the two together again.
            for look in register.gallery.looks(store.id_now(before.gone)):
                if look > before.last_look:
                    register.forget(look)
            register.unmerge(before.gone, before.cows[before.gone].aliases)
        if before.action == "apart" and not before.were_apart:
            cow, other = before.cows
            store.tell_apart(cow, other, False)
        if before.action == "enrol":
            self._undo_enrolling(before)
        elif before.made:
            self._undo_split(next(iter(before.cows)), before.made, before.moved)
        for cow, was in before.cows.items():
            self._restore(store.id_now(cow), was, before.action)
        for tag, name in before.listed.items():
            self._tags.list_name(tag, name)
        return f"Undone: {before.done}"

    def _restore(self, cow: str, was: CowBefore, action: str) -> None:
        register, name = self._register, self._register.names.get(cow) if was.kept_name else was.name
        if action in ("retire", "import"):
            self._store.retire(cow, was.is_retired)
        if not was.kept_tag:
            register.tag(cow, was.tag)
            self._tags.fix(cow, was.is_tag_fixed)
        if name != register.names.get(cow):
            register.name(cow, name)
        if action not in ("apart", "confirm"):
            register.relearn(cow, was.looks)
            register.describe(cow)

    def _undo_enrolling(self, before: Before) -> None:
        """An id is never taken back, so a new one is retired."""
        store, register = self._store, self._register
        for sighting in before.photos:
            if look := store.look_of(sighting):
                register.forget(look)
                store.delete_look(look)
            store.delete_sighting(sighting)
        if before.made and store.id_now(before.made) == before.made:
            store.retire(before.made, True)

    def _undo_split(self, cow: str, made: str, moved: dict[str, tuple[str, bool]]) -> None:
        store = self._store
        store.tell_apart(cow, made, False)
        for sighting, (whose, was_fixed) in moved.items():
            if stay := store.stay(sighting):
                # To the very id that it had, also an alias, so that undoing that merge takes it along.
                self._register.rename(stay, whose)
                store.fix_sighting(sighting, was_fixed)
        if store.id_now(made) == made != store.id_now(cow):
            self._register.merge((store.id_now(cow), made), keep_first=True)
