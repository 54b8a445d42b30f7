"""Starts a peer. Its library goes in a separate folder, so amends cannot come to depend on it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LIBRARIES = {"quix": "quixstreams==3.28.1", "dbos_undos": "dbos==3.9.0"}


@contextmanager
def started(peer: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    paths = [_installed(_LIBRARIES[peer])] if peer in _LIBRARIES else []
    command = [sys.executable, "-m", f"benchmarks.peers.{peer}", *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*paths, os.environ["PYTHONPATH"]])}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise
    assert process.returncode == 0, f"{peer} failed"


def _installed(library: str) -> str:
    folder = Path(sys.prefix, "peers", library)
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*pip, "--target", folder, library], check=True)
    return str(folder)
