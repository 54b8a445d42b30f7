"""Starts `amends` commands by forking a process that has already imported amends.

Importing takes most of a short command's time, and the tests run hundreds of commands. Each is
still a real process of its own, which a test can signal or kill. Forks share their imports and
their hash seed, so the tests of the README and the runbook start their commands afresh.
"""

import gc
import importlib
import json
import os
import pkgutil
import re
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

# Python reads these as it starts, so a fork cannot have other values than its server.
_READ_AT_START = re.compile(r"PYTHON\w+|LANG|LC_\w+")
_THIS_CHECKOUT = (sys.executable, "-m", "amends")
_PRELOADED = ("app", "cli", "compensators", "formats", "projections", "server", "streams")


def launch(arguments, cwd, env, stdin, stdout, stderr):
    """Run `amends` with these arguments and open files. The result is used like a `Popen`."""
    if _start_up_settings(env) != _server().settings:
        return launch_afresh(arguments, cwd, env, stdin, stdout, stderr)
    ours, theirs = socket.socketpair()
    with theirs:
        files = [file.fileno() for file in (theirs, stdin, stdout, stderr)]
        socket.send_fds(_server().socket, [b"!"], files)
    ours.sendall(json.dumps([arguments, str(cwd), env]).encode() + b"\n")
    return Forked(ours, arguments)


def launch_afresh(arguments, cwd, env, stdin, stdout, stderr, program=_THIS_CHECKOUT):
    """The same in a new interpreter, for whatever measures a command's time or memory."""
    command = [*program, *arguments]
    return subprocess.Popen(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr)


class Forked:
    """A forked command. Its parent sends two lines: the process id, and later the exit status."""

    def __init__(self, parent, arguments):
        self.args, self.returncode = arguments, None
        self._lines, self._lock = parent.makefile("rb", buffering=0), threading.Lock()
        parent.close()
        self.pid = int(self._lines.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        with self._lock:
            if self.returncode is None:
                if not select.select([self._lines], [], [], timeout)[0]:
                    raise subprocess.TimeoutExpired(self.args, timeout)
                with self._lines:
                    self.returncode = int(self._lines.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class _Server:
    """It ends when its socket closes, which is when the tests' process ends."""

    def __init__(self):
        self.socket, theirs = socket.socketpair()
        self.settings = _start_up_settings(os.environ)
        command = [sys.executable, "-m", __name__]
        with theirs:
            self.process = subprocess.Popen(command, cwd=Path(__file__).parents[1], stdin=theirs)


_server = cache(_Server)


def _start_up_settings(env):
    return {name: value for name, value in env.items() if _READ_AT_START.fullmatch(name)}


def _preload():
    from pydantic import BaseModel

    from support import empty_database

    for layer in _PRELOADED:
        package = importlib.import_module(f"amends.{layer}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if ".providers." not in module.name:
                importlib.import_module(module.name)
    # chDB needs this. Importing chDB itself starts threads, which a fork would lose.
    importlib.import_module("pyarrow")
    models = [BaseModel]
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith("amends."):
            model.model_rebuild()
    if run_folder := os.environ.get("TEST_RUN_FOLDER"):
        empty_database.install(Path(run_folder))
    gc.freeze()


def _serve():
    """Return only in a forked command's process, which by then is set up as it was asked for."""
    requests = socket.socket(fileno=os.dup(0))
    while files := socket.recv_fds(requests, 1, 4)[1]:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # Reap the parents that have finished.
                pass
        if not os.fork():
            requests.close()
            return _become_command(*files)
        for file in files:
            os.close(file)
    os._exit(0)


def _become_command(test, *standard_files):
    """Fork once more, so that the command has a parent which reports its exit status."""
    with open(test, "rb", closefd=False) as request:
        arguments, cwd, env = json.loads(request.readline())
    if pid := os.fork():
        with suppress(OSError):
            for file in standard_files:
                os.close(file)
            os.write(test, b"%d\n" % pid)
            os.write(test, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(test)
    for number, file in enumerate(standard_files):
        os.dup2(file, number)
        os.close(file)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = ["amends", *arguments]


if __name__ == "__main__":
    _preload()
    # A user's command does not have the tests' folder on its path. Without a spec, the processes
    # that a server spawns find this file by its path.
    sys.path.pop(0)
    __spec__ = None
    _serve()
    importlib.import_module("amends.cli.main").main()
