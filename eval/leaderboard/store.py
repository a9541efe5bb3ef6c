"""The leaderboard's file. Each change is one transaction, so processes can share it and a kill can't tear it."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from formula_kit.errors import FormulaKitError
from formula_kit.eval.scorecard import SampleScore, Scorecard

DEFAULT_FILE = Path("leaderboard.sqlite")
SCHEMA_VERSION = 1
LONGEST_NAME = 200
_APPLICATION_ID = int.from_bytes(b"FKit", "big")
_WAIT_SECONDS = 120
# These parts of a signature change no score, so an upgrade doesn't start a new board.
_INCIDENTAL = ("opencv:", "formula-kit:")
_SCHEMA = (
    """CREATE TABLE boards (
        id TEXT PRIMARY KEY, title TEXT NOT NULL UNIQUE, settings TEXT NOT NULL, size INTEGER NOT NULL)""",
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY, board TEXT NOT NULL REFERENCES boards, name TEXT NOT NULL, added TEXT NOT NULL,
        signature TEXT NOT NULL, figures TEXT NOT NULL, recipe TEXT NOT NULL, UNIQUE (board, name))""",
    """CREATE TABLE samples (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, id TEXT NOT NULL, points REAL NOT NULL,
        compiles INTEGER NOT NULL, hash INTEGER NOT NULL, similarity REAL NOT NULL, symbol_f1 REAL, cause TEXT,
        error TEXT, prediction TEXT, label TEXT, PRIMARY KEY (run, id))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


@dataclass(frozen=True)
class Board:
    """One set of references under one set of settings. Only runs on the same board are comparable."""

    id: str
    title: str
    settings: str
    size: int


@dataclass(frozen=True)
class Run:
    name: str
    board: Board
    added: str
    """UTC, in ISO 8601."""
    signature: str
    figures: dict[str, float | None]
    recipe: Any
    points: list[float]
    """Each sample's, in the order of their ids."""


class StoredSample(NamedTuple):
    id: str
    points: float
    compiles: bool
    hash: bool
    similarity: float
    symbol_f1: float | None
    cause: str | None
    error: str | None
    prediction: str | None
    label: str | None


class Leaderboard:
    """Holds no connection between calls. The file is made by the first `add`."""

    def __init__(self, path: str | Path = DEFAULT_FILE) -> None:
        self.path = Path(path)

    def add(
        self,
        name: str,
        card: Scorecard,
        recipe: Mapping[str, Any] | None = None,
        *,
        title: str | None = None,
        fallback_title: str = "board",
        overwrite: bool = False,
    ) -> Board:
        """Store a run on the board of its references and settings. A name is unique on its board.

        `title` names or renames the board. Without it, a new board gets `fallback_title`, made unique.
        """
        checked_name(name)
        if all(sample.prediction is None for sample in card.samples):
            raise FormulaKitError(f"the run {name} has no prediction for any of the references")
        settings = "|".join(part for part in card.signature.split("|") if not part.startswith(_INCIDENTAL))
        key = hashlib.sha256(f"{card.references}|{settings}".encode()).hexdigest()[:8]
        added = datetime.now(timezone.utc).isoformat(timespec="seconds")
        details = added, card.signature, json.dumps(card.figures()), json.dumps(recipe, default=str)
        with self._transaction(write=True, create=True) as db:
            board = Board(key, _title(db, key, title, fallback_title), settings, len(card.samples))
            db.execute(
                "INSERT INTO boards VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET title = excluded.title",
                (key, board.title, settings, board.size),
            )
            if db.execute("DELETE FROM runs WHERE board = ? AND name = ?", (key, name)).rowcount and not overwrite:
                raise FormulaKitError(f"{board.title} already has a run named {name}; rename it or pass --overwrite")
            run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?)", (key, name, *details)).lastrowid
            rows = ((run, *_stored(sample)) for sample in card.samples)
            db.executemany("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        return board

    def runs(self, on: str | None = None) -> list[Run]:
        """Every run from the earliest, or those on the board with this title or id."""
        with self._transaction() as db:
            boards = {row[0]: Board(*row) for row in db.execute("SELECT id, title, settings, size FROM boards")}
            wanted = {key for key, board in boards.items() if on in (None, key, board.title)}
            if on is not None and not wanted:
                titles = ", ".join(board.title for board in boards.values())
                raise FormulaKitError(f"{self.path} has no board named {on}; it has: {titles}")
            rows = db.execute("SELECT id, board, name, added, signature, figures, recipe FROM runs ORDER BY id")
            runs = []
            for number, board, name, added, signature, figures, recipe in [row for row in rows if row[1] in wanted]:
                points = [
                    row[0] for row in db.execute("SELECT points FROM samples WHERE run = ? ORDER BY id", (number,))
                ]
                runs.append(Run(name, boards[board], added, signature, json.loads(figures), json.loads(recipe), points))
            return runs

    def samples(self, name: str, board: Board) -> list[StoredSample]:
        """A run's results and predictions, in the references' order."""
        columns = ", ".join(f"samples.{field}" for field in StoredSample._fields)
        query = f"SELECT {columns} FROM samples JOIN runs ON run = runs.id WHERE board = ? AND name = ?"
        with self._transaction() as db:
            found = map(StoredSample._make, db.execute(f"{query} ORDER BY samples.rowid", (board.id, name)))
            return [sample._replace(compiles=bool(sample.compiles), hash=bool(sample.hash)) for sample in found]

    def board_of(self, *names: str, on: str | None = None) -> Board:
        """The one board that has all of these runs. `on` is a board's title or id, for when several do."""
        runs = self.runs(on)
        held = [{run.board for run in runs if run.name == name} for name in names]
        for name, boards in zip(names, held, strict=True):
            if not boards:
                raise FormulaKitError(f"{on or self.path} has no run named {name}")
        shared = sorted(set.intersection(*held), key=lambda board: board.title)
        if not shared:
            raise FormulaKitError(f"{' and '.join(names)} were scored on different references or settings")
        if len(shared) > 1:
            raise FormulaKitError(f"choose a board with --on: {', '.join(board.title for board in shared)}")
        return shared[0]

    def remove(self, name: str, *, on: str | None = None) -> None:
        board = self.board_of(name, on=on)
        with self._transaction(write=True) as db:
            db.execute("DELETE FROM runs WHERE board = ? AND name = ?", (board.id, name))
            db.execute("DELETE FROM boards WHERE id NOT IN (SELECT board FROM runs)")

    @contextmanager
    def _transaction(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        if create:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        elif not self.path.exists():
            raise FormulaKitError(f"{self.path} does not exist; `leaderboard add` makes it, and --board names another")
        try:
            with closing(sqlite3.connect(self.path, timeout=_WAIT_SECONDS, isolation_level=None)) as db:
                db.execute("PRAGMA foreign_keys = ON")
                # Writers queue here, so two of them can't both find a name free or the file empty.
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._check(db, write)
                yield db
                db.execute("COMMIT")  # Closing without this rolls back.
        except sqlite3.DatabaseError as error:
            raise FormulaKitError(f"{self.path} can't be used as a leaderboard: {error}") from None

    def _check(self, db: sqlite3.Connection, write: bool) -> None:
        (owner,), (version,) = (db.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version"))
        if not owner and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            if not write:
                raise FormulaKitError(f"{self.path} has no runs yet")
            for statement in _SCHEMA:
                db.execute(statement)
        elif owner != _APPLICATION_ID:
            raise FormulaKitError(f"{self.path} is another program's database, not a leaderboard")
        elif version != SCHEMA_VERSION:
            raise FormulaKitError(f"{self.path} has schema version {version}; this formula-kit reads {SCHEMA_VERSION}")


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise FormulaKitError(f"a name must be 1 to {LONGEST_NAME} printable characters on one line; got {name[:40]!r}")
    return name


def _title(db: sqlite3.Connection, key: str, chosen: str | None, fallback: str) -> str:
    titles = dict(db.execute("SELECT id, title FROM boards"))
    own = titles.pop(key, None)
    if chosen is None:
        fallback = "".join(filter(str.isprintable, fallback))
        return own or (f"{fallback} ({key})" if fallback in titles.values() else fallback)
    if checked_name(chosen) in titles.values():
        raise FormulaKitError(
            f"the board {chosen} has other references or settings than this run; choose another title"
        )
    return chosen


def _stored(sample: SampleScore) -> StoredSample:
    cause, symbols = (sample.diagnosis.cause, sample.diagnosis.symbols) if sample.diagnosis else (None, None)
    results = sample.points, sample.compiles, sample.hash, sample.similarity, symbols.f1 if symbols else None
    return StoredSample(
        sample.id, *results, cause.value if cause else None, sample.error, sample.prediction, sample.label
    )
