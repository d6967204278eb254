"""Runs the real command line in a fork of a warm process, which saves the time that Python takes to start."""

import atexit
import gc
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

_CHANGES = {"os.chmod", "os.chown", "os.mkdir", "os.remove", "os.rename", "os.symlink"}
_LIMIT_SECONDS = 120
_idle = []


class Ending(NamedTuple):
    code: int
    out: str
    err: str
    seconds: float


def run_forked(words, *, kill_before=None, kill_after=None):
    """Run kubejoin with this process's variables, folder and umask.

    SIGKILL comes before change number `kill_before` to a file, or after `kill_after` seconds.
    """
    try:
        server = _idle.pop()
    except IndexError:
        server = _start_server()
    request = [list(map(str, words)), dict(os.environ), str(Path.cwd()), _umask(), kill_before, kill_after]
    ending = _ask(server, request)
    _idle.append(server)
    return ending


@contextmanager
def forks_on(machine):
    """Gives the like of `run_forked` for a lab machine."""
    with machine.popen(sys.executable, "-B", "-P", __file__) as server:
        variables = {"PATH": "/usr/sbin:/usr/bin"}
        yield lambda words, kill_before=None: _ask(server, [words, variables, "/", 0o22, kill_before, None])


def _ask(server, request):
    server.stdin.write(json.dumps(request) + "\n")
    server.stdin.flush()
    return Ending(*json.loads(server.stdout.readline()))


def _umask():
    return int(Path("/proc/self/status").read_text().partition("Umask:")[2].split()[0], 8)


def _start_server():
    argv = [sys.executable, "-B", "-P", __file__]
    server = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def _is_change(event, arguments):
    if event == "open":
        return not isinstance(arguments[0], int) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if event == "os.rmdir":
        return Path(arguments[0]).is_dir() and not any(Path(arguments[0]).iterdir())
    return event in _CHANGES


def _perform(words, kill_before):
    def count(event, arguments):
        nonlocal kill_before
        if _is_change(event, arguments) and (kill_before := kill_before - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    signal.alarm(_LIMIT_SECONDS)
    if kill_before:
        sys.addaudithook(count)
    sys.argv[1:], code = words, 0
    try:
        runpy.run_module("kubejoin", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
        code = 1
    sys.stdout.flush()
    os._exit(code)


def _warm_up():
    for module in pkgutil.walk_packages(import_module("kubejoin").__path__, "kubejoin."):
        if not any(part in module.name for part in (".lab", ".demo", ".host.windows_", "__main__")):
            import_module(module.name)
    for name in ("bs4.dammit", "ifaddr"):
        import_module(name)
    gc.freeze()


def _serve():
    _warm_up()
    for line in sys.stdin:
        words, variables, folder, umask, kill_before, kill_after = json.loads(line)
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            started = time.monotonic()
            if (child := os.fork()) == 0:
                for number, descriptor in enumerate(
                    (os.open(os.devnull, os.O_RDONLY), out.fileno(), err.fileno())
                ):
                    os.dup2(descriptor, number)
                os.environ.clear()
                os.environ.update(variables)
                os.chdir(folder)
                os.umask(umask)
                _perform(words, kill_before)
            if kill_after is not None:
                time.sleep(kill_after)
                os.kill(child, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            out.seek(0)
            err.seek(0)
            sys.stdout.write(json.dumps([code, out.read(), err.read(), time.monotonic() - started]) + "\n")
            sys.stdout.flush()


if __name__ == "__main__":
    _serve()
