"""A short `make chaos`, with one fault of each kind."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from chaos import disk, schedule


@pytest.mark.timeout(1500)
def test_one_fault_of_each_kind_breaks_no_promise():
    kinds = [*schedule.KINDS, disk.KIND]
    options = [f"--faults={len(kinds)}", "--events=10000", "--rate=400"]
    with subprocess.Popen(
        [sys.executable, "-m", "chaos", *options],
        cwd=Path(__file__).parent.parent,
        env={k: v for k, v in os.environ.items() if k != "TEST_RUN_FOLDER"},  # No copied database.
        stdout=subprocess.PIPE,
        text=True,
    ) as run:
        try:
            figures, _ = run.communicate()
        finally:
            run.terminate()  # On SIGTERM the run ends the processes that it has started.

    assert run.returncode == 0, figures
    assert [kind for kind in kinds if f"| {kind} " not in figures] == []
