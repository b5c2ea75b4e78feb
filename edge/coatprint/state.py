"""The state folder: one SQLite database, with one writer."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

import filelock

from coatprint.errors import CoatprintError

DATABASE = "coatprint.sqlite"
LINEAGE = "lineage"  # A fact that a state shares with its backups, and with no other herd.

# Each script takes the schema one version up. A released script is never edited: add another.
MIGRATIONS = (
    """
    CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL);
    CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, payload TEXT NOT NULL);
    CREATE TABLE recordings (
        fingerprint TEXT PRIMARY KEY, resume_from REAL NOT NULL, done_until REAL NOT NULL,
        finished_size INTEGER
    );
    CREATE TABLE cows (
        id TEXT PRIMARY KEY, enrolled REAL NOT NULL, merged_into TEXT REFERENCES cows, rival REAL
    );
    CREATE INDEX cows_by_merge ON cows (merged_into);
    CREATE TABLE sightings (
        id TEXT PRIMARY KEY, track TEXT NOT NULL, camera TEXT NOT NULL,
        start REAL NOT NULL, end REAL NOT NULL, arrived REAL NOT NULL, footage TEXT NOT NULL,
        cow TEXT REFERENCES cows
    );
    CREATE INDEX sightings_by_footage ON sightings (footage, end);
    CREATE INDEX sightings_by_cow ON sightings (cow, end);
    CREATE TABLE looks (
        id INTEGER PRIMARY KEY AUTOINCREMENT, sighting TEXT NOT NULL UNIQUE REFERENCES sightings,
        gallery_of TEXT REFERENCES cows, enrollable INTEGER NOT NULL, bytes INTEGER NOT NULL, vector BLOB
    );
    CREATE INDEX looks_by_gallery ON looks (gallery_of, id);
    CREATE TABLE crops (look INTEGER NOT NULL REFERENCES looks ON DELETE CASCADE, jpeg BLOB NOT NULL);
    CREATE INDEX crops_by_look ON crops (look);
    """,
    """
    CREATE TABLE installs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, source TEXT NOT NULL,
        detector TEXT, embedder TEXT, calibration TEXT, rolled_back INTEGER NOT NULL DEFAULT 0
    );
    """,
    """
    ALTER TABLE sightings ADD COLUMN visit TEXT;
    CREATE INDEX sightings_by_track ON sightings (track);
    CREATE INDEX sightings_by_visit ON sightings (visit);
    CREATE TABLE arrivals (
        track TEXT PRIMARY KEY, camera TEXT NOT NULL, time REAL NOT NULL, returned INTEGER NOT NULL,
        crowd REAL NOT NULL, source TEXT, chance REAL NOT NULL, delay REAL NOT NULL, shift INTEGER
    );
    CREATE TABLE reads (
        track TEXT NOT NULL, tag TEXT NOT NULL, time REAL NOT NULL, outcome TEXT, UNIQUE (track, tag)
    );
    CREATE INDEX reads_by_tag ON reads (tag, time);
    CREATE TABLE tags (tag TEXT PRIMARY KEY, cow TEXT NOT NULL UNIQUE REFERENCES cows);
    CREATE TABLE clips (
        id INTEGER PRIMARY KEY AUTOINCREMENT, camera TEXT NOT NULL, kind TEXT NOT NULL, time REAL NOT NULL,
        far REAL NOT NULL, near REAL NOT NULL, bytes INTEGER NOT NULL
    );
    CREATE TABLE frames (
        clip INTEGER NOT NULL REFERENCES clips ON DELETE CASCADE, time REAL NOT NULL, jpeg BLOB NOT NULL
    );
    CREATE INDEX frames_by_clip ON frames (clip);
    """,
    """
    ALTER TABLE crops ADD COLUMN celsius REAL;
    ALTER TABLE crops ADD COLUMN night INTEGER;
    ALTER TABLE crops ADD COLUMN heading REAL;
    """,
    """
    ALTER TABLE sightings ADD COLUMN skew REAL NOT NULL DEFAULT 0;
    DROP INDEX sightings_by_footage;
    CREATE INDEX sightings_by_footage ON sightings (footage, end, start);
    ALTER TABLE events ADD COLUMN bytes_so_far INTEGER NOT NULL DEFAULT 0;
    UPDATE events SET bytes_so_far = sums.bytes
    FROM (SELECT seq, sum(length(payload) + 700) OVER (ORDER BY seq) AS bytes FROM events) sums
    WHERE sums.seq = events.seq;
    ALTER TABLE events ADD COLUMN time TEXT AS (json_extract(payload, '$.time'));
    ALTER TABLE events ADD COLUMN subject TEXT
    AS (json_extract(payload, iif(topic LIKE 'herd/%', '$.cow', '$.id')));
    CREATE INDEX events_by_time ON events (time);
    CREATE INDEX events_by_subject ON events (subject);
    CREATE INDEX events_of_cows ON events (seq) WHERE topic IN ('herd/cow', 'herd/merge');
    CREATE TABLE reserve (zeros BLOB);
    ALTER TABLE cows ADD COLUMN name TEXT;
    ALTER TABLE cows ADD COLUMN retired INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sightings ADD COLUMN fixed INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE tags ADD COLUMN fixed INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE apart (cow TEXT NOT NULL REFERENCES cows, other TEXT NOT NULL REFERENCES cows);
    CREATE TABLE edits (id INTEGER PRIMARY KEY, before TEXT NOT NULL);
    """,
    """
    CREATE INDEX sightings_by_time ON sightings (end + skew);
    CREATE INDEX sightings_by_camera ON sightings (camera, end + skew);
    DROP INDEX events_of_cows;
    CREATE INDEX events_by_topic ON events (topic);
    CREATE INDEX apart_by_cow ON apart (cow);
    UPDATE edits
    SET before = json_remove(json_set(before, '$.action', json_extract(before, '$.edit.action')), '$.edit');
    CREATE TABLE listed (tag TEXT PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE tallies (
        hour INTEGER, camera TEXT, sightings INTEGER NOT NULL, named INTEGER NOT NULL,
        PRIMARY KEY (hour, camera)
    ) WITHOUT ROWID;
    INSERT INTO tallies
    SELECT CAST((end + skew) / 3600 AS INTEGER), camera, count(*), count(cow) FROM sightings GROUP BY 1, 2;
    CREATE TRIGGER tally AFTER INSERT ON sightings WHEN new.camera != '' BEGIN
        INSERT INTO tallies
        VALUES (CAST((new.end + new.skew) / 3600 AS INTEGER), new.camera, 1, new.cow NOTNULL)
        ON CONFLICT DO UPDATE SET sightings = sightings + 1, named = named + excluded.named;
        DELETE FROM tallies WHERE hour < CAST((new.end + new.skew) / 3600 AS INTEGER) - 24 * 92;
    END;
    CREATE TRIGGER tally_again AFTER UPDATE OF cow ON sightings BEGIN
        UPDATE tallies SET named = named + (new.cow NOTNULL) - (old.cow NOTNULL)
        WHERE hour = CAST((new.end + new.skew) / 3600 AS INTEGER) AND camera = new.camera;
    END;
    """,
)


class InUse(CoatprintError):
    """Another process holds the folder's lock."""


class DatabaseDamaged(CoatprintError):
    """SQLite cannot make sense of the file."""


def lock(folder: Path, taken: CoatprintError) -> AbstractContextManager[object]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / "lock", mode=0o660).acquire(blocking=False)
    except filelock.Timeout:
        raise taken from None


def owning(folder: Path) -> AbstractContextManager[object]:
    return lock(folder, InUse(f"Another coatprint is using {folder}. Stop it, or give another --state."))


@contextmanager
def writing(folder: Path) -> Iterator[sqlite3.Connection]:
    with owning(folder), opened(folder) as database:
        yield database


@contextmanager
def opened(folder: Path) -> Iterator[sqlite3.Connection]:
    """Bring the database up to date. The caller must be `owning` the folder."""
    if not (folder / DATABASE).exists():
        (folder / DATABASE).touch()  # SQLite would not let the group write, whatever the umask.
    with _explaining(folder), closing(connect(folder)) as database:
        version = _version(database, folder)
        if version < len(MIGRATIONS):
            database.execute("PRAGMA auto_vacuum = INCREMENTAL")  # Free pages are the record's reserve.
        database.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(MIGRATIONS[version:], version + 1):
            database.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")
        with suppress(sqlite3.OperationalError):  # A full disk must not stop the start.
            settled_fact(database, LINEAGE, secrets.token_hex(8))
        yield database


@contextmanager
def reading(folder: Path, may_be_new: bool = False, up_to_date: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the database without disturbing a box that is running."""
    path = folder / DATABASE
    nothing = CoatprintError(
        f"{folder} holds no coatprint state. Give the --state that `coatprint run` used."
    )
    if not path.is_file():
        raise nothing
    with (
        _explaining(folder),
        closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database,
    ):
        if _version(database, folder) == 0 and not may_be_new:
            raise nothing
        if up_to_date and schema_version(database) < len(MIGRATIONS):
            raise CoatprintError(
                f"{folder} is from an earlier release. Let `coatprint run` upgrade it first."
            )
        yield database


def reading_upgraded(folder: Path) -> AbstractContextManager[sqlite3.Connection]:
    """First migrate the state of an earlier release, unless that release is running on it."""
    with reading(folder) as database:
        is_behind = schema_version(database) < len(MIGRATIONS)
    if is_behind:
        with suppress(InUse), writing(folder):
            pass
    return reading(folder, up_to_date=True)


def connect(folder: Path) -> sqlite3.Connection:
    """Open a connection for one thread of the process that holds the lock."""
    database = sqlite3.connect(folder / DATABASE, timeout=30)
    # A `seq` that was published must still be there after a power cut.
    database.execute("PRAGMA synchronous = FULL")
    database.execute("PRAGMA foreign_keys = ON")
    database.execute("PRAGMA secure_delete = FAST")  # Debian's default writes all that is deleted once more.
    return database


def read_fact(database: sqlite3.Connection, name: str) -> str | None:
    row = database.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
    return str(row[0]) if row else None


def write_fact(database: sqlite3.Connection, name: str, value: str | int) -> None:
    database.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def settled_fact(database: sqlite3.Connection, name: str, proposal: str) -> str:
    """Return a fact, which becomes `proposal` the first time that it is asked for."""
    if read_fact(database, name) is None:
        with database:
            write_fact(database, name, proposal)
    return read_fact(database, name) or proposal


def schema_version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _version(database: sqlite3.Connection, folder: Path) -> int:
    version = schema_version(database)
    if version > len(MIGRATIONS):
        raise CoatprintError(f"{folder} was written by a newer coatprint. Upgrade this one.")
    return version


def is_damage(error: BaseException) -> bool:
    """SQLITE_CORRUPT, SQLITE_NOTADB, or an event that is no longer JSON. Python 3.10 gives no codes."""
    signs = ("malformed", "not a database", "Could not decode to UTF-8")
    return isinstance(error, sqlite3.DatabaseError) and any(each in str(error) for each in signs)


@contextmanager
def _explaining(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.IntegrityError | sqlite3.ProgrammingError):
            raise  # These are faults in the program, not in the user's files.
        if is_damage(error):
            raise DatabaseDamaged(f"{folder / DATABASE} is damaged ({error!s:.60}).") from None
        raise CoatprintError(
            f"Cannot use {folder / DATABASE}: {error}. Check the disk's space and permissions."
        ) from None
