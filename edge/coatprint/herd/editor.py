"""Carries out a person's edits, which outrank the model."""

import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from coatprint.arrays import Floats, Image
from coatprint.errors import CoatprintError
from coatprint.herd import edits
from coatprint.herd.gallery import Gallery
from coatprint.herd.journal import Before, CowBefore, Journal
from coatprint.herd.register import Register
from coatprint.herd.store import PHOTOS, HerdStore, Look, Record, Stay
from coatprint.herd.tags import Tags
from coatprint.herd.verdicts import Change, Corrected, Merged
from coatprint.pictures import from_jpeg
from coatprint.tracking.coat import Shot, without_margin


def find_cow(store: HerdStore, given: str) -> str:
    if len(cows := store.cows_called(edits.tidy_name(given))) > 1:
        raise CoatprintError(f"{given!r} may be {' or '.join(cows[:3])}. Give her id.")
    if not cows:
        raise CoatprintError(f"No cow has the id, tag or name {given!r}. `coatprint herd list` shows them.")
    return cows[0]


class Editor:
    """Makes one edit in the store, in the caller's transaction. A `Herd` must then refresh the `touched`."""

    def __init__(
        self, store: HerdStore, dimensions: int, embed: Callable[[Iterable[Image]], Floats], time: float
    ) -> None:
        self._store, self._tags = store, Tags(store.database)
        self._register = Register(store, self._tags, Gallery(dimensions), math.inf, is_person=True)
        self._journal = Journal(store, self._tags, self._register, self._touch)
        self._embed, self._time = embed, time
        self.touched: set[str] = set()  # Only their looks are read, so an edit costs the same in any herd.

    def apply(self, edit: edits.Edit) -> tuple[str, list[Change]]:
        """Return what was done in words, and the changes."""
        if isinstance(edit, edits.Undoing):
            done = self._journal.undo()
        else:
            self._before = before = Before(action=edit.action, last_look=self._store.last_look())
            before.done = done = self._do(edit)
            for cow, was in before.cows.items():
                was.kept_name = was.name == self._register.names.get(cow)
                was.kept_tag = (was.tag, was.is_tag_fixed) == (self._tags.of(cow), self._tags.is_fixed(cow))
            self._journal.keep(before)
        return done, [
            replace(each, by="person") if isinstance(each, Merged | Corrected) else each
            for each in self._register.report()
        ]

    def _touch(self, cow: str) -> str:
        if cow not in self.touched:
            self.touched.add(cow)
            self._register.gallery.add_all(self._store.gallery(cow))
        return cow

    def _remember(self, cow: str) -> str:
        if cow not in self._before.cows:
            self._before.cows[cow] = CowBefore(
                name=self._register.names.get(cow),
                tag=self._tags.of(cow),
                is_tag_fixed=self._tags.is_fixed(cow),
                aliases=self._store.aliases_of(cow),
                looks=sorted(self._register.gallery.looks(self._touch(cow))),
                is_retired=self._store.is_retired(cow),
            )
        return cow

    def _find(self, given: str, in_herd: bool = True) -> str:
        if self._store.is_retired(cow := find_cow(self._store, given)) and in_herd:
            raise CoatprintError(f"{cow} is retired. Undo that first.")
        return self._remember(cow)

    def _do(self, edit: edits.Edit) -> str:
        match edit:
            case edits.Naming(cow=given, name=name):
                self._name(cow := self._find(given, in_herd=False), name)
                return f"{cow} is called {name}." if name else f"{cow} has no name."
            case edits.Retagging(cow=given, tag=tag):
                self._tag(cow := self._find(given, in_herd=False), tag)
                return f"{cow} wears {tag}." if tag else f"{cow} wears no tag."
            case edits.Merging(cow=given, other=other):
                return self._merge(*self._pair(given, other))
            case edits.Parting(cow=given, other=other):
                cow, other = self._pair(given, other)
                self._before.were_apart = self._store.were_told_apart(cow, other)
                self._store.tell_apart(cow, other, True)
                return f"{cow} and {other} are two cows."
            case edits.Splitting(cow=given, tracks=tracks):
                return self._split(cow := self._find(given), self._hers(cow, tracks))
            case edits.Confirming(cow=given, tracks=tracks):
                records = self._hers(cow := self._find(given), tracks)
                self._vouch(cow, records)
                return f"{_counted(len(records), 'sighting')} of {cow} confirmed."
            case edits.Enrolling():
                return self._enrol(edit)
            case edits.Importing(rows=rows):
                return self._import(rows)
        assert isinstance(edit, edits.Retiring)
        self._retire(cow := self._find(edit.cow))
        return f"{cow} is retired."

    def _pair(self, given: str, other: str) -> tuple[str, str]:
        if (cow := self._find(given)) == (other := self._find(other)):
            raise CoatprintError(f"Both are {cow} already.")
        return cow, other

    def _hers(self, cow: str, tracks: Sequence[str]) -> list[Record]:
        records = [
            each for track in dict.fromkeys(tracks) for each in self._store.on_track(track) if each.cow == cow
        ]
        if strange := set(tracks) - {each.stay.track for each in records}:
            raise CoatprintError(f"{min(strange)} is no track of {cow}. `coatprint herd show` lists hers.")
        return records

    def _tag(self, cow: str, tag: str | None) -> None:
        if tag and (loser := self._tags.holder(tag)):
            self._remember(loser)
        for each in (self._tags.of(cow), tag):  # Her listed name may pass from one to the other.
            self._list(each, self._tags.listed_name(each))
        self._register.tag(cow, tag)
        self._tags.fix(cow, True)

    def _name(self, cow: str, name: str | None) -> None:
        self._list(self._tags.of(cow), None)
        self._register.name(cow, name)

    def _vouch(self, cow: str, records: Iterable[Record] = ()) -> None:
        """Mark these sightings, and the one that her id was given for, as one cow. Adapting learns that."""
        first = self._store.with_look(self._register.gallery.first_look(cow) or 0)
        for record in filter(None, [first, *records]):
            if not record.is_fixed:
                self._store.fix_sighting(record.stay.id, True)
                self._before.vouched.append(record.stay.id)

    def _merge(self, cow: str, other: str) -> str:
        self._vouch(cow)
        self._vouch(other)
        kept = self._register.merge((cow, other))
        self._before.gone = other if kept == cow else cow
        return f"{self._before.gone} is an alias of {kept}."

    def _split(self, cow: str, records: list[Record]) -> str:
        store, register, before = self._store, self._register, self._before
        looks = [each.look for each in records if each.look]
        if not looks or register.gallery.looks(cow).keys() <= {look.id for look in looks}:
            raise CoatprintError("Each of the two cows needs a sighting with pictures. Choose other tracks.")
        before.moved = {each.stay.id: store.as_recorded(each.stay.id) for each in records}
        before.made = made = register.set_apart(records, self._time)
        assert made
        self.touched.add(made)
        for record in records:
            store.join([record.stay.track], f"{made} {record.visit}")
            store.fix_sighting(record.stay.id, True)
        store.tell_apart(cow, made, True)
        return f"{_counted(len(records), 'sighting')} of {cow} moved to {made}."

    def _retire(self, cow: str) -> None:
        for look in self._before.cows[cow].looks[1:]:  # Their room is free for others.
            self._register.forget(look)
        self._list(self._tags.of(cow), None)  # Her transponder may go to a heifer.
        self._tags.fix(cow, False)
        self._store.retire(cow, True)
        self._register.describe(cow)

    def _enrol(self, edit: edits.Enrolling) -> str:
        store, register = self._store, self._register
        crops = [crop for jpeg in edit.crops if (crop := from_jpeg(jpeg)) is not None]
        if not crops:
            raise CoatprintError("Enrolling takes at least one photo.")
        known = self._meant(edit.tag, [edit.name], self._by_name())
        cow = known and self._find(known)
        looks = list(map(self._keep_photo, crops, self._embed(map(without_margin, crops))))
        if not cow:
            self._before.made = cow = register.enrol(looks[0], self._time)
            assert cow
            self.touched.add(cow)
            self._remember(cow)
        for look in looks:
            store.name_sighting(look.stay.id, cow)
            register.learn(cow, look)
        self._describe(cow, edit.tag, edit.name)
        return f"{cow} {'gets' if known else 'is enrolled from'} {_counted(len(looks), 'photo')}."

    def _keep_photo(self, crop: Image, vector: Floats) -> Look:
        """It has no time, so a picture from the cameras takes its place when her gallery is full."""
        name = f"photo-{secrets.token_hex(8)}"
        self._store.add_sighting(stay := Stay(name, name, PHOTOS, 0, 0, 0, name), None)
        self._store.fix_sighting(name, True)
        self._before.photos.append(name)
        return self._store.add_look(stay, vector, [Shot(0, crop, vector)], True)

    def _by_name(self) -> dict[str, list[str]]:
        cows = defaultdict[str, list[str]](list)
        for cow, name in self._register.names.items():
            cows[name.casefold()] += [] if self._store.is_retired(cow) else [cow]
        return cows

    def _meant(
        self, tag: str | None, names: Iterable[str | None], by_name: Mapping[str, list[str]]
    ) -> str | None:
        """Return the cow with this tag, or else with such a name. Another tag means a namesake."""
        if (holder := self._tags.holder(tag or "")) and not self._store.is_retired(holder):
            return holder
        for name in filter(None, names):
            cows = [cow for cow in by_name.get(name.casefold(), ()) if not (tag and self._tags.of(cow))]
            if len(cows) > 1:
                raise CoatprintError(f"{name!r} may be {' or '.join(cows[:3])}. Give her tag or id too.")
            if cows:
                return cows[0]
        return None

    def _describe(self, cow: str, tag: str | None, name: str | None) -> None:
        if tag and tag != self._tags.of(cow):
            self._tag(cow, tag)
        if name and name != self._register.names.get(cow):
            self._name(cow, name)

    def _list(self, tag: str | None, name: str | None) -> None:
        if tag:
            self._before.listed.setdefault(tag, self._tags.listed_name(tag))
            self._tags.list_name(tag, name)

    def _match(self, rows: Sequence[edits.Row]) -> list[str | None]:
        """Return the cow that each row is about, if the box knows her."""
        by_name, lines, meant = self._by_name(), dict[str, int](), list[str | None]()
        for name, count in Counter((row.name or "").casefold() for row in rows).items():
            if count > 1:  # Of two cows with one name, the list cannot say which the box knows.
                by_name.pop(name, None)
        for row in rows:
            try:
                given = row.cow and find_cow(self._store, row.cow)
                meant.append(given or self._meant(row.tag, (row.number, row.name), by_name))
                for key in filter(None, (meant[-1], row.tag)):
                    if lines.setdefault(key, row.line) != row.line:
                        raise CoatprintError(f"{key} is on line {lines[key]} too. Remove one.")
            except CoatprintError as error:
                raise CoatprintError(f"Line {row.line}: {error}") from None
        return meant

    def _import(self, rows: Sequence[edits.Row]) -> str:
        meant, waiting = self._match(rows), 0
        for row, cow in zip(rows, meant, strict=True):
            if self._tags.holder(row.tag or "") not in (None, cow):  # Her name must not go with it.
                self._list(row.tag, None)
        for row, cow in zip(rows, meant, strict=True):
            had = self._register.names.get(cow or "")
            name, is_by_tag = (
                row.name or had or row.number,
                not row.cow and cow == self._tags.holder(row.tag or ""),
            )
            if cow:
                self._describe(self._remember(cow), row.tag, name)
                if row.retired and not self._store.is_retired(cow):
                    self._retire(cow)
            # A name belongs to the tag only if the tag is all that says whose it is.
            if row.tag and name != had and (is_by_tag or not cow) and not row.retired:
                self._list(row.tag, name)
                waiting += not cow
        found = len(list(filter(None, meant)))
        return (
            f"Of {_counted(len(rows), 'row')}, {found} are cows that the box knows, and {waiting} name a cow "
            f"once her tag is bound. {len(rows) - found - waiting} say nothing that it can use."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
