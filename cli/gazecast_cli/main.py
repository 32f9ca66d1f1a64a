"""Video in, a map of where people will look out."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from gazecast_cli import commands, errors, progress, stopping
from gazecast_media.errors import log


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {_without_secrets(message)} (see `{self.prog} --help`).\n")


class _Remarks(logging.Handler):
    """What a running job logs, such as a lost connection and its return."""

    def emit(self, record: logging.LogRecord) -> None:
        _say("warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    # gRPC would log each failure beside our own sentence about it.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # NumPy's matrices here are tiny, and its idle threads spin on the cores that decode.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Python would otherwise spend a tenth of a second on collecting its modules as it exits.
    atexit.register(gc.freeze)
    stopping.listen()
    warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
    # In a batch, the same words may be about several files.
    warnings.filterwarnings("always", category=UserWarning, module="gazecast")
    log.handlers, log.propagate = [_Remarks()], False
    log.setLevel(logging.INFO)
    command = None
    try:
        args = build_parser(argv[0] if argv else None).parse_args(argv or ["--help"])
        command = args.command_module
        command.run(args)
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        _say("Stopped.")
        return getattr(stop, "exit_code", 130)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        sentence = errors.sentence(error, getattr(command, "EXTRA", None))
        if sentence is None or os.environ.get("GAZECAST_TRACEBACK"):
            raise
        _say(sentence)
        return 1
    return 0


def build_parser(wanted: str | None = None) -> argparse.ArgumentParser:
    """The parser of the wanted command, or else one that lists them all."""
    parser = _Parser(prog="gazecast", description=__doc__)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name.replace('-', '_')}")
        text = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        subparser.set_defaults(command_module=module)
        if name == wanted:
            module.add_arguments(subparser)
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("gazecast", version("gazecast"))
        parser.exit()


def _say(sentence: str) -> None:
    progress.tell(f"gazecast: {_without_secrets(sentence)}")


def _without_secrets(text: str) -> str:
    """A URL's password and path may be in any message, such as one about a misplaced argument."""
    if ":/" not in text:
        return text
    from gazecast_media.reading import urls

    given = [
        word.removeprefix("-o").split("=", 1)[-1] if word[:1] == "-" else word for word in sys.argv
    ]
    for url in filter(urls.is_url, given):
        text = text.replace(str(Path(url)), url)  # Taken for a file's name, it has lost a slash.
    return urls.hide_secrets(text, *given)
