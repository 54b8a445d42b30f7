"""Chooses from the seed which faults occur, and which of them occur together."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from chaos import faults
from chaos.fleet import PAIRS, pair


@dataclass(frozen=True)
class Fault:
    kind: str
    strike: Callable
    target: tuple = ()
    needs: frozenset = frozenset()  # The parts that no other fault of its round may touch.


def _on_a_worker(kind, strike):
    return [Fault(kind, strike, (n,), frozenset([n])) for each in PAIRS for n in pair(each)]


def _alone(kind, strike, part, *target):
    return [Fault(kind, strike, target, frozenset([part]))]


_SUSPENSIONS = [
    # One worker of each pair has to keep running.
    Fault("SIGSTOP a worker until replaced", faults.suspend, (name,), frozenset([name, each]))
    for each in PAIRS
    for name in pair(each)
]
_LOSSES = [
    Fault("Delete a worker's state store", faults.lose_store, (name,), frozenset(pair(each)))
    for each in PAIRS
    for name in pair(each)
]
_RESETS = [
    Fault("Reset consumer groups", faults.reset_groups, (each,), frozenset(pair(each)))
    for each in PAIRS
]
# Each kind's share of the faults, and its variants, one for each target.
_KINDS = [
    (9, _on_a_worker("SIGKILL a worker", faults.sigkill)),
    (5, _on_a_worker("SIGSTOP a worker for 1 to 12 s", faults.suspend_briefly)),
    (5, _SUSPENSIONS),
    (5, _on_a_worker("SIGTERM a worker", faults.sigterm)),
    (3, _alone("SIGKILL the server", faults.sigkill, "server", "server")),
    (4, _alone("SIGKILL a broker", faults.kill_broker, "brokers")),
    (5, _alone("SIGKILL the database", faults.kill_database, "database")),
    (3, _LOSSES),
    (2, _RESETS),
    (1, _alone("Add a partition", faults.add_partition, "partitions")),
]
KINDS = [ways[0].kind for _, ways in _KINDS]


def rounds(count, size, dice):
    """Yield `count` faults, in rounds of at most `size`. Every kind comes before any repeats."""
    waiting = list(itertools.islice(_deck(dice), count))
    while waiting:
        together, taken = [], set()
        for ways in list(waiting):
            free = [fault for fault in ways if taken.isdisjoint(fault.needs)]
            if free and len(together) < size:
                together.append(dice.choice(free))
                taken |= together[-1].needs
                waiting.remove(ways)
        yield together


def _deck(dice):
    cards = [ways for _, ways in _KINDS]
    while True:
        yield from dice.sample(cards, len(cards))
        cards = [ways for share, ways in _KINDS for _ in range(share)]
