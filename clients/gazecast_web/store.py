"""A study's SQLite file: its videos, its participants and their traces."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazecast import Cursors
from gazecast_web.site import WebError

FORMAT_VERSION = 1
_APPLICATION_ID = 0x47415A45
_LEASE_S = 600
"""A video that was handed out counts as watched for its length and this much more."""

_SCHEMA = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE videos (
    id TEXT PRIMARY KEY,  -- The SHA-256 of the file.
    name TEXT NOT NULL, frames INTEGER NOT NULL, duration_s REAL NOT NULL
);
CREATE TABLE participants (
    id TEXT PRIMARY KEY,
    left_out TEXT  -- The check that they failed, or NULL.
);
CREATE TABLE views (
    id TEXT PRIMARY KEY,
    participant TEXT NOT NULL REFERENCES participants ON DELETE CASCADE,
    video TEXT NOT NULL REFERENCES videos,
    lease_ends REAL,
    trace BLOB,  -- Rows of time, x and y as little-endian doubles; NULL until it is watched.
    UNIQUE (participant, video)
);
CREATE INDEX views_by_video ON views (video);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""
_COUNTED = "views JOIN participants ON participants.id = participant WHERE left_out IS NULL"


@dataclass(frozen=True, slots=True)
class Video:
    id: str
    name: str
    frames: int
    duration_s: float


class Store:
    """Each call is one transaction, on the disk when it returns. Any thread may call."""

    def __init__(self, path: Path) -> None:
        self._path = path
        os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
        with self._open() as db:
            kind, version = (
                db.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("application_id", "user_version")
            )
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            elif kind != _APPLICATION_ID:
                raise WebError(f"{path} is another program's database: name another file.")
            elif version != FORMAT_VERSION:
                raise WebError(
                    f"{path} has format {version} and this release reads format "
                    f"{FORMAT_VERSION}: upgrade gazecast."
                )

    def setting(self, name: str, first_value: str) -> str:
        with self._open() as db:
            db.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, first_value))
            return str(
                db.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()[0]
            )

    def videos(self) -> list[Video]:
        with self._open() as db:
            return [Video(*row) for row in db.execute("SELECT * FROM videos ORDER BY name, rowid")]

    def add_video(self, video: Video) -> None:
        with self._open() as db:
            db.execute(
                "INSERT INTO videos VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET name = excluded.name",
                (video.id, video.name, video.frames, video.duration_s),
            )

    def join(self, participant: str, left_out: str | None) -> None:
        """Who has watched nothing yet may take the checks again."""
        with self._open() as db:
            db.execute(
                "INSERT INTO participants VALUES (:id, :why) "
                "ON CONFLICT DO UPDATE SET left_out = :why "
                "WHERE NOT EXISTS (SELECT 1 FROM views WHERE participant = :id AND trace NOT NULL)",
                {"id": participant, "why": left_out},
            )

    def next_view(
        self, participant: str, offered: list[Video], wanted: int
    ) -> tuple[int, tuple[str, Video] | None]:
        """How many they have watched; and, if that is too few, a view of the least watched."""
        with self._open() as db:
            own = "SELECT video, id, trace NOT NULL FROM views WHERE participant = ?"
            views = {video: rest for video, *rest in db.execute(own, (participant,))}
            watched = sum(done for _, done in views.values())
            left = [video for video in offered if not views.get(video.id, (0, 0))[1]]
            if watched >= wanted or not left:
                return watched, None
            taken = f"SELECT video, count(*) FROM {_COUNTED} AND (trace NOT NULL OR lease_ends > ?)"
            counts = dict(db.execute(f"{taken} GROUP BY video", (time.time(),)))
            video = min(
                left, key=lambda v: (v.id not in views, counts.get(v.id, 0), secrets.randbits(32))
            )
            view = views[video.id][0] if video.id in views else secrets.token_hex(16)
            db.execute(
                "INSERT OR REPLACE INTO views VALUES (?, ?, ?, ?, NULL)",
                (view, participant, video.id, time.time() + video.duration_s + _LEASE_S),
            )
            return watched, (view, video)

    def may_watch(self, participant: str) -> bool:
        """They have consented and passed the first checks. A later failure still gets its code."""
        with self._open() as db:
            query = (
                "SELECT 1 FROM participants WHERE id = :id AND (left_out IS NULL OR "
                "EXISTS (SELECT 1 FROM views WHERE participant = :id AND trace NOT NULL))"
            )
            return bool(db.execute(query, {"id": participant}).fetchone())

    def video_of(self, view: str) -> Video | None:
        with self._open() as db:
            query = "SELECT videos.* FROM videos JOIN views ON videos.id = video WHERE views.id = ?"
            row = db.execute(query, (view,)).fetchone()
        return Video(*row) if row else None

    def save(self, view: str, trace: NDArray[Any], left_out: str | None) -> None:
        """trace: rows of time, x and y. Only a view's first upload counts."""
        with self._open() as db:
            saved = db.execute(
                "UPDATE views SET trace = ?, lease_ends = NULL WHERE id = ? AND trace IS NULL",
                (trace.astype("<f8").tobytes(), view),
            )
            if saved.rowcount and left_out:
                db.execute(
                    "UPDATE participants SET left_out = ? "
                    "WHERE id = (SELECT participant FROM views WHERE id = ?)",
                    (left_out, view),
                )

    def cursors(self, video: str) -> Cursors:
        """Of those who passed the checks."""
        with self._open() as db:
            query = f"SELECT participant, trace FROM {_COUNTED} AND video = ? AND trace NOT NULL"
            traces = {name: np.frombuffer(t, "<f8") for name, t in db.execute(query, (video,))}
        rows = np.concatenate([np.zeros(0), *traces.values()]).reshape(-1, 3)
        names = np.array(list(traces), object).repeat([len(t) // 3 for t in traces.values()])
        return Cursors(rows[:, 0], names, rows[:, 1:])

    def progress(self) -> tuple[dict[str, int], list[tuple[str, str | None, int]]]:
        """Each video's good views; and each participant, the check they failed, and their views."""
        with self._open() as db:
            views = db.execute(f"SELECT video, count(trace) FROM {_COUNTED} GROUP BY video")
            people = db.execute(
                "SELECT participants.id, left_out, count(trace) FROM participants "
                "LEFT JOIN views ON participant = participants.id "
                "GROUP BY participants.id ORDER BY participants.rowid"
            )
            return dict(views), people.fetchall()

    def delete(self, participant: str) -> bool:
        with self._open() as db:
            found = db.execute("DELETE FROM participants WHERE id = ?", (participant,)).rowcount
            db.commit()
            db.execute("VACUUM")  # Rows that were moved between pages leave copies behind.
        return bool(found)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=30)) as db, db:
                db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = EXTRA;")
                db.execute("BEGIN IMMEDIATE")
                yield db
        except sqlite3.DatabaseError as error:
            raise WebError(f"Cannot use the study in {self._path}: {error}.") from error
