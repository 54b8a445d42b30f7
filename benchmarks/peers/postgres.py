"""A throwaway PostgreSQL on loopback. Commits are durable, as they are by default."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from support.processes import eventually, free_port

_SETTINGS = (
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "shared_buffers=4GB",
    "work_mem=1GB",
    "maintenance_work_mem=2GB",
    "max_wal_size=8GB",
    "random_page_cost=1.1",
    "log_min_messages=fatal",
)


@contextmanager
def running() -> Iterator[str]:
    """Start a server, and yield its URL."""
    port, user = free_port(), None if os.geteuid() else "nobody"  # It refuses to run as root.
    url = f"postgresql://bench@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        prepare = [_program("initdb"), folder, "--username=bench", "--locale=C", "--encoding=UTF8"]
        subprocess.run(prepare, user=user, cwd=folder, check=True, capture_output=True)
        command = [_program("postgres"), "-D", folder, "-p", str(port)]
        command += [f"--{setting}" for setting in _SETTINGS]
        with subprocess.Popen(command, user=user, cwd=folder, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: subprocess.call([_program("pg_isready"), "-qd", url]) == 0)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


def rows(url: str, *statements: str) -> list[list[str]]:
    command = [_program("psql"), url, "-qAtX", "--set=ON_ERROR_STOP=1"]
    printed = subprocess.check_output([*command, *(f"-c{each}" for each in statements)], text=True)
    return [line.split("|") for line in printed.splitlines()]


def _program(name: str) -> str:
    in_debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if not (path := in_debian[-1] if in_debian else shutil.which(name)):
        raise SystemExit("This benchmark needs PostgreSQL: apt install postgresql")
    return str(path)
