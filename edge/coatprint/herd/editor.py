"""Carries out a person's edits, which outrank the model, and takes them back, the last first."""

import math
from dataclasses import replace

from pydantic import Field

from coatprint.errors import CoatprintError
from coatprint.herd import edits
from coatprint.herd.register import Register
from coatprint.herd.store import HerdStore
from coatprint.herd.tags import Tags
from coatprint.herd.verdicts import Change, Corrected, Merged
from coatprint.schema import Strict

UNDOABLE = 1000


class _CowBefore(Strict):
    name: str | None
    tag: str | None
    is_tag_fixed: bool
    aliases: list[str]
    looks: list[int]


class _Before(Strict):
    """What an edit has overwritten."""

    edit: edits.Edit = Field(discriminator="action")
    done: str = ""
    cows: dict[str, _CowBefore]
    gone: str | None = None  # The id that a merge made an alias.
    made: str | None = None  # The id that a split made.
    # By sighting: whose it was, and whether a person had said so.
    moved: dict[str, tuple[str, bool]] = Field(default_factory=dict)


def find_cow(store: HerdStore, given: str) -> str:
    if len(cows := store.cows_called(edits.tidy_name(given))) > 1:
        raise CoatprintError(f"{given!r} may be {' or '.join(cows[:3])}. Give her id.")
    if not cows:
        raise CoatprintError(f"No cow has the id, tag or name {given!r}. `coatprint herd list` shows them.")
    return cows[0]


class Editor:
    """It works on the store alone, in the caller's transaction. A `Herd` must be loaded again afterwards."""

    def __init__(self, store: HerdStore) -> None:
        self._store, self._sql, self._tags = store, store.database.execute, Tags(store.database)
        dimensions = next((len(vector) for _, _, vector, _ in store.gallery(retired=True)), 1)
        self._register = Register(store, self._tags, dimensions, math.inf, is_person=True)

    def apply(self, edit: edits.Edit) -> tuple[str, list[Change]]:
        """Return what was done in words, and the changes."""
        if isinstance(edit, edits.Undoing):
            done = self._undo()
        else:
            cow = find_cow(self._store, edit.cow)
            before = _Before(edit=edit, cows={cow: self._remember(cow)})
            before.done = done = self._do(cow, before)
            self._sql("INSERT INTO edits VALUES (NULL, ?)", (before.model_dump_json(),))
            self._sql("DELETE FROM edits WHERE id <= last_insert_rowid() - ?", (UNDOABLE,))
        return done, [
            replace(each, by="person") if isinstance(each, Merged | Corrected) else each
            for each in self._register.report()
        ]

    def _remember(self, cow: str) -> _CowBefore:
        return _CowBefore(
            name=self._register.names.get(cow),
            tag=self._tags.of(cow),
            is_tag_fixed=self._tags.is_fixed(cow),
            aliases=[alias for alias, into in self._store.aliases().items() if into == cow],
            looks=sorted(self._register.gallery.looks(cow)),
        )

    def _do(self, cow: str, before: _Before) -> str:
        match before.edit:
            case edits.Naming(name=name):
                self._register.name(cow, name)
                return f"{cow} is called {name}." if name else f"{cow} has no name."
            case edits.Retagging(tag=tag):
                if tag and (loser := self._tags.holder(tag)):
                    before.cows[loser] = self._remember(loser)
                self._register.tag(cow, tag)
                self._tags.fix(cow, True)
                return f"{cow} wears {tag}." if tag else f"{cow} wears no tag."
            case edits.Merging(other=other):
                return self._merge(cow, find_cow(self._store, other), before)
            case edits.Splitting(tracks=tracks):
                return self._split(cow, tracks, before)
        return self._retire(cow, before)

    def _require_in_herd(self, *cows: str) -> None:
        for cow in filter(self._store.is_retired, cows):
            raise CoatprintError(f"{cow} is retired. Undo that first.")

    def _merge(self, cow: str, other: str, before: _Before) -> str:
        self._require_in_herd(cow, other)
        if cow == other:
            raise CoatprintError(f"Both are {cow} already.")
        before.cows[other] = self._remember(other)
        kept = self._register.merge((cow, other))
        before.gone = other if kept == cow else cow
        return f"{before.gone} is an alias of {kept}."

    def _split(self, cow: str, tracks: list[str], before: _Before) -> str:
        store, register = self._store, self._register
        self._require_in_herd(cow)
        records = [
            each for track in dict.fromkeys(tracks) for each in store.on_track(track) if each.cow == cow
        ]
        if strange := set(tracks) - {each.stay.track for each in records}:
            raise CoatprintError(f"{min(strange)} is no track of {cow}. `coatprint herd show` lists hers.")
        looks = [each.look for each in records if each.look]
        if not looks or register.gallery.looks(cow).keys() <= {look.id for look in looks}:
            raise CoatprintError("Each of the two cows needs a sighting with pictures. Choose other tracks.")
        before.moved = {each.stay.id: store.as_recorded(each.stay.id) for each in records}
        before.made = made = register.set_apart(records)
        assert made
        for record in records:
            store.join([record.stay.track], f"{made} {record.visit}")
            store.fix_sighting(record.stay.id, True)
        store.tell_apart(cow, made, True)
        return f"{len(records)} sightings of {cow} are now {made}."

    def _retire(self, cow: str, before: _Before) -> str:
        self._require_in_herd(cow)
        for look in before.cows[cow].looks[1:]:  # Their room is free for others.
            self._register.forget(look)
        self._store.retire(cow, True)
        self._register.describe(cow)
        return f"{cow} is retired."

    def _undo(self) -> str:
        """The model has gone on meanwhile, so an id may have become an alias, and a look may be gone."""
        store, register = self._store, self._register
        row = self._sql(
            "DELETE FROM edits WHERE id = (SELECT max(id) FROM edits) RETURNING before"
        ).fetchall()
        if not row:
            raise CoatprintError("There is no edit to undo.")
        before = _Before.model_validate_json(row[0][0])
        cow = next(iter(before.cows))
        if before.gone:
            register.unmerge(before.gone, before.cows[before.gone].aliases)
        if before.made:
            self._undo_split(cow, before.made, before.moved)
        if isinstance(before.edit, edits.Retiring):
            store.retire(cow, False)
        for each, was in before.cows.items():
            now = store.id_now(each)
            if isinstance(before.edit, edits.Naming | edits.Merging):
                register.name(now, was.name)
            if isinstance(before.edit, edits.Retagging | edits.Merging):
                register.tag(now, was.tag)
                self._tags.fix(now, was.is_tag_fixed)
            if isinstance(before.edit, edits.Merging | edits.Splitting | edits.Retiring):
                register.relearn(now, was.looks)
                register.describe(now)
        return f"Undone: {before.done}"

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
