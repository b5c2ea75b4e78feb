"""Decides what a tag's reads mean: a binding, a move, or that the ids do not match the cows."""

from dataclasses import dataclass

import numpy as np

from coatprint.herd.duplicates import Duplicates
from coatprint.herd.recognition import Recogniser
from coatprint.herd.register import Register
from coatprint.herd.store import HerdStore, Record
from coatprint.herd.tags import TO_BIND, Tags


@dataclass(frozen=True)
class Tagging:
    store: HerdStore
    tags: Tags
    register: Register
    recogniser: Recogniser
    duplicates: Duplicates

    def review(self, tag: str) -> None:
        tags, holder = self.tags, self.tags.holder(tag)
        self._merge_its_ids(tag)
        if (cow := tags.wearer(tag)) is None:
            self._enrol(tag, tags.unnamed_tracks(tag))
        elif cow != holder:
            if tracks := self._another_cows(cow, tag):
                self._enrol(tag, tracks)
            elif tags.worn_by(cow) == tag:
                self.register.tag(cow, tag)

    def review_split(self, cow: str, tracks: list[str]) -> None:
        """These tracks have left her id, and her tag may have been theirs."""
        theirs, hers = {tag for track in tracks for tag in self.tags.read_on(track)}, self.tags.of(cow)
        if hers in theirs and [read.tag for read in self.tags.reads_of_cow(cow)].count(hers) < TO_BIND:
            self.register.tag(cow, None)
        for tag in sorted(theirs):
            self.review(tag)

    def _merge_its_ids(self, tag: str) -> None:
        """Two ids that were each read twice with one tag, and look alike, are one cow."""
        cows = [read.cow for read in self.tags.reads_of_tag(tag)]
        pair = [cow for cow in dict.fromkeys(cows) if cows.count(cow) >= TO_BIND][:2]
        if len(pair) < 2 or self.duplicates.are_two(*pair):
            return
        looks = self.recogniser.gallery.looks(pair[0]).values()
        if any(self.duplicates.passes_for(each, pair[1], pair[0]) for each in looks):
            self.register.merge(pair)

    def _another_cows(self, cow: str, tag: str) -> list[str]:
        """Return the tracks with this tag, if hers is still read in between: then her id holds two cows."""
        reads, hers = self.tags.reads_of_cow(cow), self.tags.of(cow)
        with_hers = {read.track for read in reads if read.tag == hers}
        theirs = [
            index for index, read in enumerate(reads) if read.tag == tag and read.track not in with_hers
        ]
        takes_turns = theirs and any(read.tag == hers for read in reads[: theirs[-1]])
        return [reads[index].track for index in theirs] if takes_turns else []

    def _enrol(self, tag: str, tracks: list[str]) -> None:
        """Give an id to a cow whose coat is too plain, or too like another's, to have earned one."""
        visits = {records[0].visit: records for records in map(self.store.visit_of, tracks)}
        seen = [records for records in visits.values() if any(each.look for each in records)]
        # Of two in one picture, either may be the neighbour.
        seen = [these for these in seen if not any(_meet(these, those) for those in seen)]
        agreeing = [records for records in seen if records is seen[0] or self._may_be_one(seen[0], records)]
        if len(agreeing) >= TO_BIND and (
            cow := self.register.set_apart([r for each in agreeing for r in each])
        ):
            self.register.tag(cow, tag)

    def _may_be_one(self, these: list[Record], those: list[Record]) -> bool:
        ours, theirs = (np.array([each.look.vector for each in side if each.look]) for side in (these, those))
        return any(
            self.recogniser.pair_odds(self.recogniser.likeness(each), theirs @ each).max() >= 1
            for each in ours
        )


def _meet(these: list[Record], those: list[Record]) -> bool:
    return any(this.stay.meets(that.stay) for this in these for that in those)
