"""The leaderboard's file. Each change is one transaction, so processes can share it and a kill can't tear it."""

import hashlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from formula_kit.errors import FormulaKitError
from formula_kit.eval.figures import Statistics
from formula_kit.eval.leaderboard.decoding_mode import UNKNOWN, DecodingMode
from formula_kit.eval.leaderboard.schema import SCHEMA_VERSION, migrate, store_statistics, version_of
from formula_kit.eval.scorecard import SampleScore, Scorecard

DEFAULT_FILE = Path("leaderboard.sqlite")
LONGEST_NAME = 200
_WAIT_SECONDS = 120
# The parts of a signature that change the official score. An upgrade of the rest doesn't start a new board.
_DECISIVE = ("hash:", "similarity:", "threshold:", "style:", "tex:", "dvipng:")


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
    decoding: DecodingMode
    source: str | None
    """Where the predictions came from: their path, or `RUN:STAGE`."""
    statistics: np.ndarray | None = field(compare=False, repr=False)
    """Of the figure that was asked for: one row a sample, in the order of their ids. None if it wasn't measured."""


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
    """A file, or the one in a run's or a sweep's folder. The first `add` makes it. No connection is held open."""

    def __init__(self, path: str | Path = DEFAULT_FILE) -> None:
        self.path = Path(path) / DEFAULT_FILE if Path(path).is_dir() else Path(path)

    def add(
        self,
        name: str,
        card: Scorecard,
        recipe: Mapping[str, Any] | None = None,
        *,
        title: str | None = None,
        fallback_title: str = "board",
        decoding: DecodingMode = UNKNOWN,
        source: str | None = None,
        overwrite: bool = False,
    ) -> Board:
        """Store a run on the board of its references and settings. A name is unique on its board.

        `title` names or renames the board. Without it, a new board gets `fallback_title`, made unique.
        """
        checked_name(name)
        if all(sample.prediction is None for sample in card.samples):
            raise FormulaKitError(f"the run {name} has no prediction for any of the references")
        settings = "|".join(part for part in card.signature.split("|") if part.startswith(_DECISIVE))
        key = hashlib.sha256(f"{card.references}|{settings}".encode()).hexdigest()[:8]
        added = datetime.now(UTC).isoformat(timespec="seconds")
        details = added, card.signature, json.dumps(card.figures()), json.dumps(recipe, default=str)
        origin = decoding.mode, decoding.models, source and _printable(source)
        with self._transaction(write=True, create=True) as db:
            board = Board(key, _title(db, key, title, fallback_title), settings, len(card.samples))
            db.execute(
                "INSERT INTO boards VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET title = excluded.title",
                (key, board.title, settings, board.size),
            )
            if db.execute("DELETE FROM runs WHERE board = ? AND name = ?", (key, name)).rowcount and not overwrite:
                raise FormulaKitError(f"{board.title} already has a run named {name}; rename it or pass --overwrite")
            entry = key, name, *details, *origin
            run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", entry).lastrowid
            assert run is not None
            rows = ((run, *_stored(sample)) for sample in card.samples)
            db.executemany("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
            store_statistics(db, run, _statistics(card))
        return board

    def runs(self, on: str | None = None, figure: str | None = None) -> list[Run]:
        """Every run from the earliest, or those on the board with this title or id, with one figure's statistics."""
        with self._transaction() as db:
            boards = {row[0]: Board(*row) for row in db.execute("SELECT id, title, settings, size FROM boards")}
            wanted = {key for key, board in boards.items() if on in (None, key, board.title)}
            if on is not None and not wanted:
                titles = ", ".join(board.title for board in boards.values())
                raise FormulaKitError(f"{self.path} has no board named {on}; it has: {titles}")
            rows = db.execute(
                """SELECT name, board, added, signature, figures, recipe, mode, models, source, statistics.samples
                FROM runs LEFT JOIN statistics ON run = id AND figure = ? ORDER BY id""",
                (figure,),
            )
            return [
                Run(
                    name,
                    boards[board],
                    added,
                    signature,
                    json.loads(figures),
                    json.loads(recipe),
                    DecodingMode(mode, models),
                    source,
                    statistics and np.array(json.loads(statistics), float),
                )
                for name, board, added, signature, figures, recipe, mode, models, source, statistics in rows
                if board in wanted
            ]

    def samples(self, name: str, board: Board) -> list[StoredSample]:
        """A run's results and predictions, in the references' order."""
        columns = ", ".join(f"samples.{column}" for column in StoredSample._fields)
        query = f"SELECT {columns} FROM samples JOIN runs ON run = runs.id WHERE board = ? AND name = ?"
        with self._transaction() as db:
            found = map(StoredSample._make, db.execute(f"{query} ORDER BY samples.rowid", (board.id, name)))
            return [sample._replace(compiles=bool(sample.compiles), hash=bool(sample.hash)) for sample in found]

    def boards_of(self, *names: str, on: str | None = None) -> list[Board]:
        """The boards that have all of these runs, of which there must be one or more. `on` is a title or an id."""
        runs = self.runs(on)
        held = [{run.board for run in runs if run.name == name} for name in names]
        for name, boards in zip(names, held, strict=True):
            if not boards:
                raise FormulaKitError(f"{on or self.path} has no run named {name}")
        shared = [board for board in dict.fromkeys(run.board for run in runs) if all(board in own for own in held)]
        if not shared:
            raise FormulaKitError(f"{' and '.join(names)} were scored on different references or settings")
        return shared

    def board_of(self, *names: str, on: str | None = None) -> Board:
        """As `boards_of`, where only one will do."""
        if len(shared := self.boards_of(*names, on=on)) > 1:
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
            with ExitStack() as connections:
                db = connections.enter_context(_connect(self.path))
                db.execute("PRAGMA foreign_keys = ON")
                # Writers queue here, so two of them can't both find a name free or the file empty.
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                version = version_of(db, self.path)
                if not version and not write:
                    raise FormulaKitError(f"{self.path} has no runs yet")
                if version < SCHEMA_VERSION and not write:
                    # Looking at an older file leaves it as it is: it may be read-only, or another run's.
                    db.backup(copy := connections.enter_context(_connect(":memory:")))
                    (db := copy).execute("BEGIN")
                migrate(db, version)
                yield db
                db.execute("COMMIT")  # Closing without this rolls back.
        except sqlite3.DatabaseError as error:
            raise FormulaKitError(f"{self.path} can't be used as a leaderboard: {error}") from None


def checked_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name) > LONGEST_NAME:
        raise FormulaKitError(f"a name must be 1 to {LONGEST_NAME} printable characters on one line; got {name[:40]!r}")
    return name


def _connect(path: str | Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None))


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def _statistics(card: Scorecard) -> dict[str, list[Statistics]]:
    figures = defaultdict(list)
    for sample in sorted(card.samples, key=lambda sample: sample.id):
        for key, statistics in sample.statistics().items():
            figures[key].append(statistics)
    return {key: samples for key, samples in figures.items() if len(samples) == len(card.samples)}


def _title(db: sqlite3.Connection, key: str, chosen: str | None, fallback: str) -> str:
    titles = dict(db.execute("SELECT id, title FROM boards"))
    own = titles.pop(key, None)
    if chosen is None:
        fallback = _printable(fallback)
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
