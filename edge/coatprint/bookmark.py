"""How far a recording has been analysed, so that running it again counts no cow twice."""

import math
import sqlite3

from coatprint.video.recording import Recording

_SLACK = 0.001  # Seconds: far less than a frame, and far more than rounding.
_CONFIRMING_SECONDS = 0.3  # A track younger than this at the cut was not yet taken for a cow.


class Bookmark:
    """A run that was interrupted reads again from `resume_from`, to pick up the cows then in view.

    It reports nothing until `done_until`, because all that had ended by then is in the record.
    """

    def __init__(self, database: sqlite3.Connection, recording: Recording) -> None:
        self._database, self._recording, self.source = database, recording, recording.source
        # A file that was run with a guessed time is the same file once it is given a time.
        undated, dated = (
            f"{recording.camera}/{recording.digest}/{start}" for start in (None, recording.start)
        )
        keys = (dated if recording.clock_ok else undated, undated)
        row = database.execute("SELECT * FROM recordings WHERE fingerprint IN (?, ?)", keys).fetchone()
        self._key: str = row[0] if row else keys[0]
        resume_from, done_until, size = row[1:] if row else (-math.inf, -math.inf, None)
        self.resume_from: float = recording.start + resume_from - _SLACK
        self.done_until: float = recording.start + done_until + _SLACK
        self.finished: bool = size is not None and recording.size <= size
        self._has_grown = size is not None

    def has_counted(self, track_start: float) -> bool:
        """Tell whether this cow was in view, and so recorded, where a shorter copy of the file ended."""
        return self._has_grown and track_start < self.done_until - _CONFIRMING_SECONDS

    def save(self, resume_from: float, done_until: float, finished: bool) -> None:
        """Join the caller's transaction."""
        start, size = self._recording.start, self._recording.size if finished else None
        values = (self._key, resume_from - start, done_until - start, size)
        self._database.execute("INSERT OR REPLACE INTO recordings VALUES (?, ?, ?, ?)", values)
