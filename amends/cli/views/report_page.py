"""Formats an incident's report as Markdown, escaping whatever people and agents wrote."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from amends.app.incidents.incident_report import IncidentReport, Intervention
from amends.cli.views.cells import timestamp
from amends.cli.views.next_steps import selection_args
from amends.text.escapes import escape_unprintable
from amends.text.phrases import class_name, count, count_new, duration, money, tally

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])")


def to_markdown(report: IncidentReport) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: IncidentReport) -> Iterator[str]:
    closed = report["closed"]
    yield f"# Incident {_escape(report['name'])}"
    yield (
        f"**{report['status'].capitalize()}** as of {timestamp(report['as_of']['at'])}: "
        f"{count(report['actions'], 'action')}, {report['open']:,} still open, "
        f"{count_new(report['new'])}, and {count(report['orphans'], 'orphan')} awaiting review."
    )
    if behind := report["as_of"]["behind"]:
        yield f"This report is {count(behind, 'event')} behind the log."

    yield "## Cause and new test"
    if closed:
        yield f"- Cause: {_escape(closed['cause'])}\n- New test: {_escape(closed['test'])}"
    else:
        yield "Not recorded yet. `amends incident close` records them."

    yield "## Selection"
    rows: Iterable[Sequence[object]] = (
        [timestamp(c["at"]), c["by"], c["count"], shlex.join(selection_args(c["selection"]))]
        for c in report["confirmations"]
    )
    yield _table(["Confirmed", "By", "Actions", "Selection"], rows)

    yield "## Actions by class"
    rows = (
        [class_name(c["class"]), c["actions"], c["open"], tally(c["states"])]
        for c in report["classes"]
    )
    yield _table(["Class", "Open before", "Open after", "States"], rows)

    yield "## Money"
    if report["money"]:
        yield f"At stake: {_escape(money(report['amounts']) or 'not recorded')}."
        rows = (
            [m["state"], money(m["amounts"]), money(m["asked"]), money(m["returned"])]
            for m in report["money"]
        )
        sums = ["Original amount", "Refund requested", "Refund confirmed by compensator"]
        yield _table(["State", *sums], rows)
    else:
        yield "None of its actions has an amount."

    if report["waiting"]:
        yield "## Still open"
        rows = ([w["owner"], w["undo_state"], w["reason"], w["actions"]] for w in report["waiting"])
        yield _table(["Owner", "State", "Reason", "Actions"], rows)

    yield "## Who decided what"
    rows = (
        [timestamp(a["at"]), a["by"], a["what"], _ids_or_count(a), a["note"]]
        for a in report["acts"]
    )
    yield _table(["When", "Who", "What", "Actions", "Note"], rows)

    yield "## Time taken"
    rows = (
        [s["step"], s["actions"], timestamp(s["began"]), duration(s["seconds"]) or "not finished"]
        for s in report["steps"]
    )
    yield _table(["Step", "Actions", "Began", "Took"], rows)


def _ids_or_count(entry: Intervention) -> object:
    ids, number = entry["action_ids"], entry["count"]
    return ", ".join(ids) if len(ids) == number else number


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (columns, ["---"] * len(columns), *([_escape(cell) for cell in row] for row in rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape(value: object) -> str:
    text = "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    return _MARKUP.sub(r"\\\g<0>", escape_unprintable(" ".join(text.split())))
