"""A learning folder's SQLite file: private, versioned, and shared by threads and processes."""

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from ensembles.errors import InvalidInputError
from ensembles.learning.upgrade import upgrade

VERSION = 2
FILE_NAME = "learned.sqlite"
APPLICATION_ID = int.from_bytes(b"PEDL")
BUSY_SECONDS = 10

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    asking TEXT NOT NULL,                -- JSON: the system prompt, template, schema and tools, or digests of long ones
    teacher TEXT NOT NULL,               -- empty for the task that holds people's corrections
    watch TEXT NOT NULL DEFAULT '{{}}'   -- JSON: a `Watch`
);
CREATE TABLE rows (
    task TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    id TEXT NOT NULL,                    -- a digest of the question and its columns
    question TEXT NOT NULL,
    columns TEXT NOT NULL,               -- JSON
    answer TEXT NOT NULL,                -- JSON
    checked INTEGER,                     -- if drawn at random, the task's count of answers at that time
    time REAL NOT NULL,
    corrected INTEGER NOT NULL,
    UNIQUE (id, task)
);
CREATE INDEX rows_by_task ON rows (task);
CREATE INDEX rows_by_age ON rows (corrected, time);
CREATE TABLE vectors (
    row TEXT NOT NULL,
    embedder TEXT NOT NULL,
    vector BLOB NOT NULL,                -- little-endian float32
    UNIQUE (row, embedder)
);
CREATE TRIGGER forget_row AFTER DELETE ON rows BEGIN
    DELETE FROM vectors WHERE row = old.id AND NOT EXISTS (SELECT 1 FROM rows WHERE id = old.id);
    DELETE FROM tasks WHERE id = old.task AND NOT EXISTS (SELECT 1 FROM rows WHERE task = old.task);
END;
CREATE TABLE fits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    task TEXT NOT NULL REFERENCES tasks ON DELETE CASCADE,
    student TEXT NOT NULL,               -- a digest of the models, the embedder and the target
    answers INTEGER NOT NULL,            -- the task's count of answers when the rows were read
    target REAL NOT NULL,
    promised INTEGER NOT NULL,
    note TEXT NOT NULL,
    content TEXT,                        -- JSON: a `Content`
    UNIQUE (task, student)
);
CREATE TABLE periods (
    id INTEGER PRIMARY KEY,
    started REAL NOT NULL,
    questions INTEGER NOT NULL DEFAULT 0,
    local INTEGER NOT NULL DEFAULT 0,
    checked INTEGER NOT NULL DEFAULT 0,
    agreed INTEGER NOT NULL DEFAULT 0,
    teacher_tokens INTEGER NOT NULL DEFAULT 0,
    priced INTEGER NOT NULL DEFAULT 0,   -- the teacher's answers whose cost is known
    teacher_dollars REAL NOT NULL DEFAULT 0,
    student_dollars REAL NOT NULL DEFAULT 0
);
CREATE TABLE counters (rows INTEGER NOT NULL, deletions INTEGER NOT NULL);
INSERT INTO counters VALUES (0, 0);
CREATE TRIGGER count_added AFTER INSERT ON rows BEGIN UPDATE counters SET rows = rows + 1; END;
CREATE TRIGGER count_dropped AFTER DELETE ON rows BEGIN UPDATE counters SET rows = rows - 1; END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class Database:
    """One connection, opened on first use, which threads take turns to use."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / FILE_NAME
        self.patience: float = BUSY_SECONDS
        """How many seconds to wait for another program that has locked the file."""
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()
        _databases.add(self)

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A transaction that sees one state of the file, and waits for no writer."""
        with self._connected() as connection, connection:
            connection.execute("BEGIN")
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction that is saved whole or not at all."""
        with self._connected() as connection, connection:
            connection.execute(f"PRAGMA busy_timeout = {1000 * self.patience:.0f}")
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        with self._connected() as connection:
            is_busy = _scrub(connection)
        if is_busy:
            raise OSError(f"The rows are deleted, but a reader keeps copies of them in {self.path}-wal for now.")

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    @contextlib.contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                self._connection = self._connection or self._open()
                yield self._connection
        except sqlite3.OperationalError as error:
            raise OSError(f"Cannot use {self.path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise InvalidInputError(f"{self.path} is damaged: {error}. Restore it, or use another folder.") from error

    def _open(self) -> sqlite3.Connection:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # SQLite does not wait for another process that is switching the file to write-ahead logging.
        opening = FileLock(self.folder / "opening.lock", timeout=self.patience, mode=0o600)
        with opening, contextlib.ExitStack() as on_failure:
            if not self.path.exists():
                self.path.touch(mode=0o600)  # SQLite gives its other files the same mode
            connection = sqlite3.connect(
                self.path, timeout=self.patience, isolation_level=None, check_same_thread=False
            )
            on_failure.callback(connection.close)
            is_new = not connection.execute("SELECT 1 FROM sqlite_master").fetchone()
            if not is_new:
                self._check_version(connection)
            connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;"
                "PRAGMA secure_delete = ON;"
            )
            if is_new:
                connection.executescript(_TABLES)
            elif connection.execute("PRAGMA user_version").fetchone() != (VERSION,):
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    upgrade(connection)
                    connection.execute(f"PRAGMA user_version = {VERSION}")
                _scrub(connection)
            connection.execute("PRAGMA foreign_keys = ON")
            on_failure.pop_all()
        connection.row_factory = sqlite3.Row
        return connection

    def _check_version(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise InvalidInputError(f"{self.path} is another program's database. Use another folder.")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if not 1 <= version <= VERSION:
            raise InvalidInputError(f"{self.path} has version {version}; this release reads {VERSION}. Upgrade.")


def _scrub(connection: sqlite3.Connection) -> bool:
    """Rewrite the file and empty its log, which both keep bytes of old rows. True if a reader prevents it."""
    connection.execute("VACUUM")
    is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return bool(is_busy)


# A connection must not cross a fork, not even to be closed by the child: https://sqlite.org/howtocorrupt.html
_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_forking = threading.local()


def _close_before_fork() -> None:
    _forking.held = sorted(_databases, key=id)
    for database in _forking.held:
        database._lock.acquire()
        database.close()


def _release_in_parent() -> None:
    while _forking.held:
        _forking.held.pop()._lock.release()


def _release_in_child() -> None:
    while _forking.held:
        _forking.held.pop()._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_before_fork, after_in_parent=_release_in_parent, after_in_child=_release_in_child)
