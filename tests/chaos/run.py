"""One chaos run: full disks on an embedded ledger, then the other faults on a fleet."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from chaos import disk, judge, schedule
from chaos.fleet import Fleet
from chaos.load import Load

_FAULTS_PER_FULL_DISK = 40
_STAGGER_SECONDS = 3


class Recovery(NamedTuple):
    kind: str
    seconds: float


@dataclass
class Outcome:
    recoveries: list = field(default_factory=list)
    violations: dict = field(default_factory=lambda: {title: [] for title in judge.CHECKS})
    figures: Counter = field(default_factory=Counter)
    notes: list = field(default_factory=list)
    events: int = 0

    def take_from(self, site):
        """Wait for a site to settle, and add its violations and figures to the outcome."""
        site.settle()
        case, services = site.evidence(), site.services.values()
        for title, names in judge.violations(case).items():
            self.violations[title] += names
        self.events += len(case.acknowledged)
        states = Counter(case.states.values())
        doubted = [name for name in case.refunds if case.states.get(name) == "unknown"]
        self.figures.update(
            {
                "Duplicates besides": site.agents.duplicates,
                "Unreadable events": len(case.acknowledged.unreadable),
                "Undos asked for": len(case.acknowledged.requests),
                "Refunds at the bank": len(case.refunds),
                "Undos that ended `reversed`": states["reversed"],
                "Undos that ended `failed`": states["failed"],
                "Undos that ended `unknown`": states["unknown"],
                "Of those, refunded at the bank": len(doubted),
                "Orphans": states["orphaned"],
                "Dependants sent after the refund": site.agents.late_dependants,
            }
        )
        for title, ends in {
            "Starts that failed": [end for each in services for end in each.failed_starts],
            "Exits that nobody asked for": [end for each in services for end in each.unasked_exits],
            "SIGTERMs that did not exit 0": [
                end for each in services for end in each.unclean_stops
            ],
        }.items():
            self.figures[title] += len(ends)
            self.notes += [f"{title}, {n} times: {end}" for end, n in Counter(ends).items()]


def run(folder, faults, events, rate, at_once, minutes, seed):
    outcome, dice, began = Outcome(), Random(seed), time.monotonic()
    end = began + 60 * minutes
    full_disks = max(1, faults // _FAULTS_PER_FULL_DISK)
    with disk.Embedded(folder / "embedded", seed) as embedded:
        embedded.start()
        for _ in range(full_disks):
            embedded.fill_disk(dice)
            outcome.recoveries.append(_log_recovery(disk.KIND, embedded.time_to_recover()))
        outcome.take_from(embedded)
        outcome.figures["Full disks that needed `amends rebuild`"] = embedded.rebuilds
        outcome.notes += [f"With {embedded.method}: {error}" for error in sorted(embedded.errors)]

    with Fleet(folder / "fleet", seed) as fleet:
        fleet.start()
        with Load(fleet, rate) as load:
            say(f"With no fault, a probe takes {fleet.time_to_recover():.1f} s")
            for together in schedule.rounds(faults - full_disks, at_once, dice):
                if time.monotonic() > end:
                    break
                outcome.recoveries += _strike(fleet, together, dice)
                load.check()
                say(f"{len(outcome.recoveries)} faults, {len(fleet.agents.acknowledged):,} events")
            while len(fleet.agents.acknowledged) < events and time.monotonic() < end:
                load.check()
                time.sleep(0.5)
        outcome.take_from(fleet)
    outcome.figures["Bulk undos"] = load.bulk_undos
    outcome.figures["Bulk undos that exited with an error"] = load.bulk_undos_refused
    outcome.figures["Seconds in all"] = round(time.monotonic() - began)
    return outcome


def _strike(fleet, together, dice):
    def strike(fault, own_dice):
        time.sleep(own_dice.uniform(0, _STAGGER_SECONDS))
        say(" ".join([fault.kind, *fault.target]))
        with fault.strike(fleet, own_dice, *fault.target):
            return _log_recovery(fault.kind, fleet.time_to_recover())

    threads = ThreadPoolExecutor(len(together))
    try:
        return list(threads.map(strike, together, [Random(dice.random()) for _ in together]))
    finally:
        threads.shutdown(wait=False)


def _log_recovery(kind, seconds):
    say(f"{kind}: recovered in {seconds:.1f} s")
    return Recovery(kind, seconds)


def say(line):
    sys.stderr.write(f"{time.strftime('%H:%M:%S')} {line}\n")
