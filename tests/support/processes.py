"""Helpers for ports, polling and processes. Those that read /proc work only on Linux."""

import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(look, seconds=90):
    """Poll `look` until its answer is true, and return that answer. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (answer := look()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.05)
    return answer


def kill(process):
    if process.poll() is None:
        os.kill(process.pid, signal.SIGKILL)
    process.wait()


def children(process):
    stats = ((path.parent.name, _read(path)) for path in Path("/proc").glob("[0-9]*/stat"))
    parent = [str(process.pid)]
    return [int(pid) for pid, stat in stats if stat.rpartition(")")[2].split()[1:2] == parent]


def is_running(pid):
    return _read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()[:1] not in ([], ["Z"])


def peak_megabytes(process):
    """Return the sum of the peak memory of a running process and of its children."""
    statuses = (_read(Path(f"/proc/{pid}/status")) for pid in (process.pid, *children(process)))
    return sum(int(each.partition("VmHWM:")[2].split()[0]) for each in statuses) * 1024 / 1e6


def processor_seconds(process):
    """Return the processor time that all threads of a running process have used."""
    user, system = _read(Path(f"/proc/{process.pid}/stat")).rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _read(path):
    with suppress(OSError):
        return path.read_text()
    return ""
