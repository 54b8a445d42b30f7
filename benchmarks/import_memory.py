"""The peak memory of `amends import` on a file of 1 GB, the embedded database included."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workload
from benchmarks.results import Result

FILE_BYTES = 1024**3


def measure() -> list[Result]:
    with tempfile.TemporaryDirectory() as name:
        folder, count = Path(name), 0
        (folder / "amends.toml").write_text(workload.CATALOG)
        with (folder / "actions.jsonl").open("wb") as file:
            events = workload.events(FILE_BYTES)
            while file.tell() < FILE_BYTES:
                file.write(next(events) + b"\n")
                count += 1

        began = time.perf_counter()
        command = [sys.executable, "-m", "amends", "import", "actions.jsonl", "--json"]
        env = {key: value for key, value in os.environ.items() if not key.startswith("AMENDS_")}
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
            assert process.stdout
            answer = json.loads(process.stdout.read())
            _, _, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    assert (answer["accepted"], answer["as_of"]["behind"]) == (count, 0)

    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return [
        Result(f"{count:,} events in 1 GiB, seconds", f"{seconds:.0f}"),
        Result("peak resident memory, MB", f"{megabytes:.0f}", "under 1000", megabytes < 1000),
    ]
