"""The peak memory of `amends import` on a file of 1 GB, the embedded database included."""

import tempfile
from pathlib import Path

from benchmarks import workload
from benchmarks.command import amends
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

        answer, seconds, megabytes = amends(folder, "import", "actions.jsonl")
    assert (answer["accepted"], answer["as_of"]["behind"]) == (count, 0)

    return [
        Result(f"{count:,} events in 1 GiB, seconds", f"{seconds:.0f}"),
        Result("peak resident memory, MB", f"{megabytes:.0f}", "under 1000", megabytes < 1000),
    ]
