"""DBOS: one workflow for each undo, whose one step calls an instant compensator.

Usage: URL COUNT. It prints the seconds that the undos took, and the calls that were made.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS, SetWorkflowID

THREADS = 4  # The fastest of 1, 2, 4 and 16.
WARM_UP = 50

called: list[int] = []


@DBOS.step()
def compensate(number: int) -> None:
    called.append(number)


@DBOS.workflow()
def undo(number: int) -> None:
    compensate(number)


def ask(number: int) -> None:
    with SetWorkflowID(f"undo-{number}"):
        undo(number)


def main(url: str, count: int) -> None:
    DBOS(config={"name": "undos", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(ask, range(-WARM_UP, 0)))
        began = time.perf_counter()
        list(threads.map(ask, range(count)))
        print(json.dumps([time.perf_counter() - began, called[WARM_UP:]]))
    DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
