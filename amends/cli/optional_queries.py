"""Runs a query that a command can do without, with a timeout.

The query runs in a child process, because a thread that is blocked on the database cannot be
stopped, and would keep the command from exiting.
"""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from amends.domain.errors import AmendsError, Unavailable

T = TypeVar("T")

TIMEOUT_SECONDS = 15


def call_with_timeout(query: Callable[[], T]) -> T:
    """Return the query's answer. Raise Unavailable if it fails or times out."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run_in_child, args=(query, sender), daemon=True)
    try:
        child.start()
    except OSError as error:
        raise Unavailable(f"Cannot start a process for the query: {error.strerror}.") from None
    try:
        sender.close()
        if not receiver.poll(TIMEOUT_SECONDS):
            raise Unavailable(f"The database did not answer within {TIMEOUT_SECONDS} seconds.")
        answer: T | Unavailable = receiver.recv()
    except EOFError:
        raise Unavailable("The query's process ended without an answer.") from None
    finally:
        receiver.close()
        child.kill()
        child.join()
    if isinstance(answer, Unavailable):
        raise answer
    return answer


def _run_in_child(query: Callable[[], object], parent: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent kills this process.
    try:
        parent.send(query())
    except AmendsError as error:
        parent.send(Unavailable(str(error)))
