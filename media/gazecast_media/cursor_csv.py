"""Cursor samples, and the CSV that holds them: `time,viewer,x,y`."""

import csv
import io
import os
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TextIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

COLUMNS = ("time", "viewer", "x", "y")
MARGIN = 0.5
"""How far outside the picture a position may lie. Eye trackers overshoot; pixels lie far out."""

_DELIMITERS = ",;\t|"
_SPELLINGS = {"time_s": "time", "time (s)": "time", "time [s]": "time"}
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r\n]")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class CursorError(Exception):
    """Cursors cannot be read or used. The message is one sentence for the user."""


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Cursors:
    """Where viewers pointed, in order of time.

    times_s: [n], seconds from the first frame. viewers: [n], any names.
    xy: [n, 2], fractions of the displayed picture from its top left.
    """

    times_s: NDArray[np.float64]
    viewers: NDArray[Any]
    xy: NDArray[np.float32]

    def __init__(self, times_s: ArrayLike, viewers: ArrayLike, xy: ArrayLike) -> None:
        try:
            times = np.asarray(times_s, np.float64)
            names = np.asarray(viewers, np.dtypes.StringDType())
            places = np.asarray(xy, np.float32)
        except (TypeError, ValueError) as error:
            raise CursorError(f"Cursor times and positions must be numbers ({error}).") from error
        if places.size == 0:
            places = places.reshape(0, 2)
        if times.ndim != 1 or names.shape != times.shape or places.shape != (len(times), 2):
            raise CursorError(
                "Cursors need n times, n viewers and n pairs of x and y, but the shapes are "
                f"{times.shape}, {names.shape} and {places.shape}."
            )
        if fault := _first_fault(times, places):
            raise CursorError(f"Cursor {fault[0]}: {fault[1]}")
        order = np.argsort(times, kind="stable")
        object.__setattr__(self, "times_s", times[order])
        object.__setattr__(self, "viewers", names[order])
        object.__setattr__(self, "xy", places[order])

    @classmethod
    def from_tracks(cls, times_s: ArrayLike, xy: ArrayLike) -> Self:
        """From times_s [frame] and xy [frame, viewer, 2], NaN where a viewer is absent."""
        tracks = np.asarray(xy, np.float32)
        frames, viewers = np.nonzero(~np.isnan(tracks).any(-1))
        return cls(np.asarray(times_s)[frames], viewers, tracks[frames, viewers])

    def __len__(self) -> int:
        return len(self.times_s)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(self.times_s[rows], self.viewers[rows], self.xy[rows])


def read(path: str | os.PathLike[str]) -> Cursors:
    """Read a cursor file, as a program, a spreadsheet or a person wrote it."""
    try:
        # Only names can be outside ASCII, and all that matters is that they stay distinct.
        with Path(path).open(encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            return _parse(file, str(path))
    except OSError as error:
        raise CursorError(f"Cannot read the cursor file {path}: {error.strerror}.") from error
    except csv.Error as error:
        raise CursorError(f"{path} is not a cursor CSV file ({error}).") from error


def dumps(cursors: Cursors) -> str:
    text = io.StringIO()
    text.write(",".join(COLUMNS) + "\n")
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(
        (round(time_s, 6), as_text(viewer), round(x, 6), round(y, 6))
        for time_s, viewer, (x, y) in zip(
            cursors.times_s.tolist(), cursors.viewers.tolist(), cursors.xy.tolist(), strict=True
        )
    )
    return text.getvalue()


def write(cursors: Cursors, path: str | os.PathLike[str]) -> None:
    Path(path).write_text(dumps(cursors), encoding="utf-8", newline="")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `read` undoes it."""
    return "'" + cell if _FORMULA.match(cell) else cell


def check_overlap(cursors: Cursors, duration_s: float) -> None:
    """Refuse cursors whose times cannot belong to a video of this length."""
    times = cursors.times_s
    if not len(times):
        return
    inside = np.count_nonzero((times >= 0) & (times <= duration_s))
    # Milliseconds and frame numbers begin inside the video too, but leave it in long strides.
    strides = np.diff(np.unique(times))
    other_unit = inside < len(times) / 10 and len(strides) and np.median(strides) >= 1
    if not inside or other_unit:
        raise CursorError(
            f"The cursors' times run from {times[0]:.10g} to {times[-1]:.10g} and miss the video, "
            f"which lasts {duration_s:.6g} s: give seconds from its first frame, not "
            "milliseconds, frame numbers or clock time."
        )


def _first_fault(times: NDArray[np.float64], xy: NDArray[np.float32]) -> tuple[int, str] | None:
    good = np.isfinite(times) & (np.abs(xy - 0.5) <= 0.5 + MARGIN).all(1)
    if good.all():
        return None
    row = int(good.argmin())
    for column, value in zip(("time", "x", "y"), (times[row], *xy[row]), strict=True):
        if not np.isfinite(value):
            what = "NaN" if np.isnan(value) else "infinite"
            return row, f"{column} is {what}; leave out the samples that have no value."
    return row, (
        f"the position ({xy[row, 0]:g}, {xy[row, 1]:g}) is far outside 0 to 1; x and y are "
        "fractions of the picture, so divide pixels by its width and height."
    )


def _parse(file: TextIO, name: str) -> Cursors:
    lines, numbers, viewers = array("q"), array("d"), []
    known: dict[str, str] = {}
    for line, (time, viewer, x, y) in _rows(file, name):
        try:
            numbers.extend((_seconds(time, x + y), _fraction("x", x), _fraction("y", y)))
            if viewer not in known:
                known[viewer] = _viewer(viewer)
        except ValueError as error:
            raise CursorError(f"{name}, line {line}: {error}") from None
        viewers.append(known[viewer])
        lines.append(line)
    if not lines:
        raise CursorError(f"{name} has a header but no cursors.")
    table = np.frombuffer(numbers).reshape(-1, 3)
    with np.errstate(over="ignore"):
        times, xy = table[:, 0], table[:, 1:].astype(np.float32)
    if fault := _first_fault(times, xy):
        raise CursorError(f"{name}, line {lines[fault[0]]}: {fault[1]}")
    return Cursors(times, viewers, xy)


def _rows(file: TextIO, name: str) -> Iterator[tuple[int, list[str]]]:
    """Each sample's line number and its cells, in the order of COLUMNS."""
    header_line, delimiter, header = _header(file, name)
    places = [header.index(column) for column in COLUMNS]
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        line = header_line + reader.line_num
        if not "".join(row).strip():
            continue
        if len(row) <= max(places) and row[0].startswith("#"):
            continue
        if len(row) <= max(places) or "".join(row[len(header) :]).strip():
            hint = delimiter == "," and len(row) > len(header)
            raise CursorError(
                f"{name}, line {line}: there are {len(row)} values for {len(header)} columns"
                + ("; with decimal commas, separate the columns by semicolons." if hint else ".")
            )
        cells = [row[place].strip() for place in places]
        # Files joined end to end repeat their header.
        if cells[2] not in ("x", "X") or _names(row) != header:
            yield line, cells


def _header(file: TextIO, name: str) -> tuple[int, str, list[str]]:
    """Read up to the line that names the columns. Whatever is above it is a title."""
    missing = list(COLUMNS)
    for line in range(1, 101):
        text = file.readline(10_000)
        for delimiter in _DELIMITERS:
            header = _names(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
            missing = min(missing, [c for c in COLUMNS if c not in header], key=len)
            if missing:
                continue
            if twice := [column for column in COLUMNS if header.count(column) > 1]:
                raise CursorError(f"{name} has two columns named {twice[0]}: keep one.")
            return line, delimiter, header
    if len(missing) <= 2:
        raise CursorError(
            f"{name} has no column named {' or '.join(missing)}; it needs time, viewer, x and y."
        )
    raise CursorError(
        f"{name} has no header line that names the columns time, viewer, x and y, "
        "or was not saved as UTF-8 CSV."
    )


def _names(row: list[str]) -> list[str]:
    names = (cell.strip(" \t\xa0\ufeff#").casefold() for cell in row)
    return [_SPELLINGS.get(name, name) for name in names]


def _viewer(cell: str) -> str:
    if not cell:
        raise ValueError("the viewer is empty; give every sample a viewer's name.")
    return cell[1:] if cell[0] == "'" and _FORMULA.match(cell[1:]) else cell


def _seconds(cell: str, position: str) -> float:
    if "," in cell and "." in cell:
        cell = cell.replace(min(",", ".", key=cell.index), "")
    elif grouped := _GROUPED.fullmatch(cell):
        # The row's position shows which mark is the decimal one.
        other = "," if grouped[1] == "." else "."
        if other in position and grouped[1] not in position:
            raise ValueError(
                f"the time {cell} could be thousands or decimals; use one decimal mark "
                "and no thousands separator."
            )
    return _number("time", cell, "a number of seconds")


def _fraction(column: str, cell: str) -> float:
    scale = 100 if cell.endswith("%") else 1
    return _number(column, cell.removesuffix("%"), "a number from 0 to 1") / scale


def _number(column: str, cell: str, expected: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        found = repr(cell[:40]) if cell else "empty"
        raise ValueError(f"{column} is {found}, where {expected} is expected.") from None
