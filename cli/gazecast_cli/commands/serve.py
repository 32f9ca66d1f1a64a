"""Run the gRPC server.

Each flag is also a variable: --max-streams is GAZECAST_MAX_STREAMS. GAZECAST_MODEL and
GAZECAST_TOKEN take lists with commas. docs/operations.md explains the limits and the metrics.
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gazecast_cli import options
from gazecast_cli.errors import CommandError


def _switch(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "0", "false", "no"):
        raise argparse.ArgumentTypeError(f"{text!r} is not true or false")
    return text.lower() in ("1", "true", "yes")


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _flags() -> list[tuple[Any, Callable[[str], Any]]]:
    """Each setting, with what reads its text."""
    from dataclasses import fields
    from typing import get_args

    from gazecast_server.settings import Settings

    readers: dict[Any, Any] = {
        int: options.positive,
        float: options.amount,
        Path: Path,
        bool: _switch,
        str: str,
    }
    kinds = [(f, (get_args(f.type) or [f.type])[0]) for f in fields(Settings) if f.metadata]
    return [(field, readers[kind]) for field, kind in kinds]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for field, read in _flags():
        flag, about = "--" + field.name.replace("_", "-"), dict(field.metadata)
        if read is _switch:
            parser.add_argument(flag, action="store_true", default=None, help=about["help"])
            continue
        repeatable = isinstance(field.default, tuple)
        if field.default is not None:
            about["help"] += f" (default: {field.default[0] if repeatable else field.default})"
        parser.add_argument(flag, type=read, action="append" if repeatable else "store", **about)


def run(args: argparse.Namespace) -> None:
    from gazecast_server.main import serve
    from gazecast_server.operations import logs
    from gazecast_server.settings import Settings

    given: dict[str, Any] = {"tokens": tuple(_words(os.environ.get("GAZECAST_TOKEN", "")))}
    for field, read in _flags():
        variable, value = f"GAZECAST_{field.name.upper()}", getattr(args, field.name)
        if value is None and (text := os.environ.get(variable, "").strip()):
            try:
                value = _words(text) if isinstance(field.default, tuple) else read(text)
            except argparse.ArgumentTypeError as error:
                raise CommandError(f"{variable}: {error}.") from None
        if value is not None and value != []:
            given[field.name] = tuple(value) if isinstance(value, list) else value
    logs.configure()
    serve(Settings(**given))
