"""Runs a script as if on Windows: `python without_posix.py script.py`.

It removes the POSIX-only modules and attributes, and refuses what Windows refuses: to open a
folder, or to rename or delete a file that is open. It needs Linux, and is only an imitation.
"""

import os
import runpy
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

MODULES = ("fcntl", "grp", "pwd", "resource", "termios")
ATTRIBUTES = {
    os: "fork register_at_fork getuid geteuid getgid getegid chown fchmod fchown fdatasync lockf "
    "pread pwrite statvfs uname killpg setsid O_CLOEXEC O_DIRECTORY O_NOFOLLOW O_NONBLOCK",
    signal: "alarm setitimer pthread_sigmask SIGALRM SIGHUP SIGKILL SIGUSR1",
    socket: "AF_UNIX",
}


def is_open(path):
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if descriptor.samefile(path):
                return True
    return False


def refuse_as_windows_does(event, arguments):
    if event == "open" and not isinstance(arguments[0], int) and os.path.isdir(arguments[0]):  # noqa: PTH112
        raise PermissionError(13, "Windows cannot open a folder", arguments[0])
    paths = {"os.rename": arguments[:2], "os.remove": arguments[:1]}.get(event, ())
    if any(map(is_open, paths)):
        raise PermissionError(13, "Windows cannot rename or delete an open file", paths[0])


if __name__ == "__main__":
    # asyncio needs this function, which Windows has too.
    socket.socketpair = partial(socket.socketpair, socket.AF_UNIX)
    sys.modules.update(dict.fromkeys(MODULES))
    for module, names in ATTRIBUTES.items():
        for name in names.split():
            delattr(module, name)
    sys.addaudithook(refuse_as_windows_does)
    runpy.run_path(sys.argv[1], run_name="__main__")
