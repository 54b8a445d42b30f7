"""Formats a run's figures as Markdown tables, and decides whether the run has passed."""

import math
from statistics import median

from chaos import disk, schedule

# If one of these figures is zero, some check had nothing to examine.
MUST_HAPPEN = ("Undos that ended `reversed`", "Orphans", "Unreadable events")


def failures(outcome, faults, events):
    """List each violation, and each way in which the run fell short of what was asked."""
    found = [
        f"{title}: {len(names)}, such as {', '.join(names[:5])}"
        for title, names in outcome.violations.items()
        if names
    ]
    if len(outcome.recoveries) < faults:
        found.append(f"Only {len(outcome.recoveries)} of {faults} faults struck.")
    if outcome.events < events:
        found.append(f"Only {outcome.events:,} of {events:,} events were acknowledged.")
    return found + [f"{title}: none." for title in MUST_HAPPEN if not outcome.figures[title]]


def tables(outcome):
    counts = {"Faults": len(outcome.recoveries), "Distinct events acknowledged": outcome.events}
    counts |= {f"**{title}**": len(names) for title, names in outcome.violations.items()}
    figures = [(title, f"{count:,}") for title, count in (counts | outcome.figures).items()]
    times = [
        _times(kind, recoveries)
        for kind in (*schedule.KINDS, disk.KIND)
        if (recoveries := [each for each in outcome.recoveries if each.kind == kind])
    ]
    heads = ("Seconds to recover", "Faults", "Median", "p95", "Most")
    return "\n\n".join(
        [_table(("", "Count"), figures), _table(heads, [*times, _times("All", outcome.recoveries)])]
    )


def _times(title, recoveries):
    seconds = sorted(each.seconds for each in recoveries)
    spread = median(seconds), seconds[math.ceil(0.95 * len(seconds)) - 1], seconds[-1]
    return title, str(len(seconds)), *(f"{each:.1f}" for each in spread)


def _table(heads, rows):
    widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]
    lines = [heads, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
