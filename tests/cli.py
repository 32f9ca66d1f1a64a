"""Running the `gazecast` command as a user does."""

import subprocess

from gazecast_bench.processes import command


def gazecast(*arguments, **options):
    return subprocess.run(
        command(*arguments), **{"capture_output": True, "text": True, "timeout": 300, **options}
    )


def assert_one_sentence(result, *words):
    """The command failed, with one line that has these words and no traceback."""
    assert result.returncode != 0
    assert result.stderr.startswith("gazecast"), result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    for word in words:
        assert word in result.stderr


def in_process(*arguments):
    """The same command without a new Python, for tests that run many. Errors are raised."""
    from gazecast_cli.main import build_parser

    args = build_parser(arguments[0]).parse_args(list(map(str, arguments)))
    args.command_module.run(args)
