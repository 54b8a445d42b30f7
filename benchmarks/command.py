"""Runs `amends` as a user does, on the embedded parts, and measures the whole process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Run(NamedTuple):
    answer: dict[str, Any]
    seconds: float
    megabytes: float


def amends(folder: Path, *arguments: str) -> Run:
    began = time.perf_counter()
    command = [sys.executable, "-m", "amends", *arguments, "--json"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("AMENDS_")}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        assert process.stdout
        answer = json.loads(process.stdout.read())
        _, _, usage = os.wait4(process.pid, 0)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Run(answer, time.perf_counter() - began, megabytes)
