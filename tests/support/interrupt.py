"""Runs the real command line and ends it abruptly. Each run is a fork of one warm process, for speed."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

_CHANGES = {"os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rename", "os.symlink"}


@contextmanager
def interrupter():
    """Yields `run(words, before=N, after=SECONDS)`, which returns the exit code, the output and the seconds.

    SIGKILL comes `before` the Nth change to a file, or `after` some seconds.
    """
    argv = [sys.executable, "-B", "-P", __file__]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(words, *, before=None, after=None):
            process.stdin.write(json.dumps([list(map(str, words)), before, after]) + "\n")
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield run


def _is_change(event, arguments):
    if event == "open":
        return not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event == "os.rmdir":
        return Path(arguments[0]).is_dir() and not any(Path(arguments[0]).iterdir())
    return event in _CHANGES


def _perform(words, before, output):
    def count(event, arguments):
        nonlocal before
        if _is_change(event, arguments) and (before := before - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    if before:
        sys.addaudithook(count)
    try:
        import_module("kubejoin.cli").main(words)
    except SystemExit as ending:
        sys.stdout.flush()
        os._exit(ending.code)
    finally:
        os._exit(70)


def _serve():
    for command in ("join", "renew", "repair", "leave"):
        import_module(f"kubejoin.cli.{command}")
        import_module(f"kubejoin.commands.{command}")
    for line in sys.stdin:
        words, before, after = json.loads(line)
        with tempfile.TemporaryFile("w+") as output:
            started = time.monotonic()
            if (child := os.fork()) == 0:
                _perform(words, before, output)
            if after is not None:
                time.sleep(after)
                os.kill(child, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            output.seek(0)
            sys.stdout.write(json.dumps([code, output.read(), time.monotonic() - started]) + "\n")
            sys.stdout.flush()


if __name__ == "__main__":
    _serve()
