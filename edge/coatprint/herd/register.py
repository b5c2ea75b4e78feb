"""Carries out the herd's decisions, so that the store, the gallery and the list of changes agree."""

import base64
import logging
import secrets
from collections.abc import Collection, Iterable, Sequence

from coatprint.arrays import Floats
from coatprint.herd.gallery import Gallery, most_redundant
from coatprint.herd.store import PHOTOS, HerdStore, Look, Record, Stay
from coatprint.herd.tags import Tags
from coatprint.herd.verdicts import Change, Corrected, Described, Merged, Sighted

log = logging.getLogger(__name__)


class Register:
    def __init__(
        self, store: HerdStore, tags: Tags, gallery: Gallery, crop_budget: float, is_person: bool = False
    ) -> None:
        """The budget is in bytes. What a person has fixed, only a person can change."""
        self._store, self._tags, self._budget, self._is_person = store, tags, crop_budget, is_person
        self.gallery, self.names = gallery, store.names()
        self.changes: list[Described | Merged] = []
        self._renamed: dict[str, tuple[Stay, str | None]] = {}
        self.enrolled: set[str] = set()  # Since the last report.
        self._aliases: dict[str, str] = {}
        self._moved: dict[str, str | None] = {}
        self._warned_full = False

    def take_news(self) -> tuple[dict[str, str], dict[str, str | None]]:
        """Return the merges, and the sightings that were moved, since this was last asked."""
        news = self._aliases, self._moved
        self._aliases, self._moved = {}, {}
        return news

    def report(self, sighted: Sighted | None = None) -> list[Change]:
        """Return what has changed since the last report: first the cows, then what was seen of them."""
        changes, renamed = self.changes, self._renamed
        self.changes, self._renamed, self.enrolled = [], {}, set()
        if sighted:
            renamed.pop(sighted.stay.id, None)
        corrections = (
            Corrected(stay, cow, self._tags.of(cow and self._store.id_now(cow)))
            for stay, cow in renamed.values()
            if stay.camera != PHOTOS
        )
        return [*changes, *filter(None, [sighted]), *corrections]

    def enrol(self, first: Look, time: float | None = None) -> str | None:
        """Return a new id with this look, or None if there is no room for it."""
        store = self._store
        if not store.has_look(first.id):
            return None
        if store.crop_bytes > self._budget and store.bytes_of_last_looks(first.id) > self._budget:
            if not self._warned_full:
                log.warning(
                    "The crop budget is too small for another cow, so none is enrolled. Raise crop_megabytes."
                )
            self._warned_full = True
            return None
        cow = "c" + base64.b32encode(secrets.token_bytes(10)).decode().lower()[:13]  # 65 random bits
        store.add_cow(cow, time or first.stay.end)
        self.changes.append(Described(cow))
        self.enrolled.add(cow)
        self.forget(first.id)
        self.learn(cow, first)
        return cow

    def rename(self, stay: Stay, cow: str | None) -> None:
        """Give a recorded sighting a name, another or none. Its look leaves any other cow's gallery."""
        self._store.name_sighting(stay.id, cow)
        self._renamed[stay.id] = stay, cow
        if (look := self._store.look_of(stay.id)) and self.gallery.owner(look) != cow:
            self.forget(look)

    def move(self, records: Iterable[Record], cow: str | None) -> None:
        """Rename stored sightings, of visits that may or may not be in memory."""
        for record in self._free(records):
            self.rename(record.stay, cow)
            self._moved[record.stay.id] = cow

    def set_apart(self, records: Sequence[Record], time: float | None = None) -> str | None:
        """Enrol a cow with these sightings, whoever's they were."""
        looks = [record.look for record in self._free(records) if record.look]
        if cow := self.enrol(looks[0], time) if looks else None:
            self.move(records, cow)
            for look in looks:
                self.learn(cow, look)
        return cow

    def _free(self, records: Iterable[Record]) -> list[Record]:
        return [each for each in records if self._is_person or not each.is_fixed]

    def learn(self, cow: str, look: Look) -> None:
        if self.gallery.owner(look.id) is None and self._store.has_look(look.id):
            self._add(cow, look.id, look.vector, look.stay.end)

    def relearn(self, cow: str, looks: Iterable[int]) -> None:
        """Give her back the looks that are still stored, and still hers."""
        for record in filter(None, map(self._store.with_look, looks)):
            if record.look and record.cow == cow:
                self.learn(cow, record.look)

    def describe(self, cow: str) -> None:
        state = Described(cow, self._tags.of(cow), self.names.get(cow), self._store.is_retired(cow))
        if self.changes[-1:] != [state]:
            self.changes.append(state)

    def name(self, cow: str, name: str | None) -> None:
        self._set_name(cow, name)
        self.describe(cow)

    def _set_name(self, cow: str, name: str | None) -> None:
        self._store.name_cow(cow, name)
        self.names.pop(cow, None)
        self.names |= {cow: name} if name else {}

    def _add(self, cow: str, look: int, vector: Floats, time: float) -> None:
        self._store.set_gallery(look, cow)
        if (dropped := self.gallery.add(cow, look, vector, time)) is not None:
            self._store.set_gallery(dropped, None)

    def forget(self, look: int) -> None:
        if self.gallery.owner(look):
            self.gallery.drop(look)
            self._store.set_gallery(look, None)

    def merge(self, cows: Iterable[str], keep_first: bool = False) -> str:
        """Make the younger of two ids an alias of the older, and return the older."""
        kept, gone = cows if keep_first else self._store.oldest_first(tuple(cows))
        for look, vector in self.gallery.looks(gone).items():
            time = self.gallery.time(look)
            self.gallery.drop(look)
            self._add(kept, look, vector, time)
        self._store.merge(gone, kept)
        self._aliases[gone] = kept
        if tag := self._tags.of(gone):
            is_fixed = self._tags.is_fixed(gone)
            self._tags.bind(gone, None)
            if not self._tags.of(kept):
                self._tags.bind(kept, tag)
                self._tags.fix(kept, is_fixed)
        if name := self.names.get(gone):
            self._set_name(gone, None)
            self._set_name(kept, self.names.get(kept, name))
        self._renamed = {
            key: (stay, kept if cow == gone else cow) for key, (stay, cow) in self._renamed.items()
        }
        self.changes.append(Merged(gone, kept))
        self.describe(kept)
        return kept

    def unmerge(self, cow: str, aliases: Iterable[str]) -> None:
        """Make an alias a cow again, with the sightings and looks that have her own ids."""
        kept = self._store.id_now(cow)
        self._store.unmerge(cow, aliases)
        self.changes.append(Merged(cow, None))
        for record in filter(None, map(self._store.with_look, self.gallery.looks(kept))):
            if record.look and record.cow == cow:
                self.forget(record.look.id)
                self.learn(cow, record.look)

    def tag(self, cow: str, tag: str | None) -> None:
        loser = self._tags.holder(tag) if tag else None
        if not self._is_person and any(map(self._tags.is_fixed, (cow, loser))):
            return
        if loser and loser != cow:
            self.tag(loser, None)
        # A name from the herd list belongs to the tag. She keeps it when she only gets a new one.
        name, old = self.names.get(cow), self._tags.of(cow)
        if name in (None, self._tags.listed_name(old)):
            if name and old and tag and not self._tags.listed_name(tag):
                self._tags.list_name(old, None)
                self._tags.list_name(tag, name)
            self._set_name(cow, self._tags.listed_name(tag))
        self._tags.bind(cow, tag)
        self.describe(cow)

    def keep_to_budget(self, awaited: Collection[int] = ()) -> None:
        """Delete the oldest crops that no gallery needs, then thin galleries. Each cow keeps one look."""
        while self._store.crop_bytes > self._budget:
            if (look := self._store.oldest_spare_look(awaited)) is None:
                if not self.gallery.cows or len(looks := self.gallery.looks(self.gallery.fullest())) == 1:
                    return
                self.gallery.drop(look := most_redundant(looks))
            self._store.delete_look(look)
