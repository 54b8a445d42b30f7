"""Runs `amends` as a user does, on an embedded ledger, and measures the whole process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

# A child's peak memory starts at its parent's, so a small process launches the command.
_MEASURE = """
import resource, subprocess, sys
subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    answer: dict[str, Any]
    seconds: float
    megabytes: float


def amends(folder: Path, *arguments: str) -> Run:
    began = time.perf_counter()
    command = [sys.executable, "-m", "amends", *arguments, "--json"]
    env = {key: value for key, value in os.environ.items() if not key.startswith("AMENDS_")}
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURE, *command], cwd=folder, env=env
    )
    answer, peak = output.splitlines()
    megabytes = int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Run(json.loads(answer), time.perf_counter() - began, megabytes)
