"""How far a recording has been analysed, so that running it again counts no cow twice."""

import math
import sqlite3

from coatprint.video.recording import Recording


class Bookmark:
    """A run that was interrupted reads again from `resume_from`, to pick up the cows then in view.

    It reports nothing until `done_until`, because all that had ended by then is in the record.
    """

    def __init__(self, database: sqlite3.Connection, recording: Recording) -> None:
        self._database, self._recording = database, recording
        query = "SELECT resume_from, done_until, finished_size FROM recordings WHERE fingerprint = ?"
        row = database.execute(query, (recording.fingerprint,)).fetchone() or (-math.inf, -math.inf, None)
        slack = 0.001  # Far less than a frame, and far more than rounding.
        self.resume_from: float = recording.start + row[0] - slack
        self.done_until: float = recording.start + row[1] + slack
        self.finished: bool = row[2] is not None and recording.size <= row[2]

    def save(self, resume_from: float, done_until: float, finished: bool) -> None:
        """Join the caller's transaction."""
        recording = self._recording
        values = (
            resume_from - recording.start,
            done_until - recording.start,
            recording.size if finished else None,
        )
        self._database.execute(
            "INSERT OR REPLACE INTO recordings VALUES (?, ?, ?, ?)", (recording.fingerprint, *values)
        )
