"""Formats an incident's report as Markdown, escaping whatever people and agents wrote."""

import re
from collections.abc import Iterator
from datetime import datetime

from amends.app.incidents import report_outline
from amends.app.incidents.incident_report import IncidentReport
from amends.cli.views.cells import timestamp
from amends.domain.actions.action import Key
from amends.text.escapes import escape_unprintable
from amends.text.phrases import count

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$!]|(?<![^\W_])_|_(?![^\W_])")


def to_markdown(report: IncidentReport) -> str:
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: IncidentReport) -> Iterator[str]:
    yield f"# Incident {_escape(report['name'])}"
    yield (
        f"**{report['status'].capitalize()}** as of {timestamp(report['as_of']['at'])}: "
        f"{_escape(report_outline.summary(report))}"
    )
    if behind := report["as_of"]["behind"]:
        yield f"This report is {count(behind, 'event')} behind the log."
    for title, text, columns, rows, fields in report_outline.sections(report):
        yield f"## {title}"
        yield _escape(text)
        yield "\n".join(f"- {name}: {_escape(value)}" for name, value in fields)
        if rows:
            lines = (columns, ["---"] * len(columns), *(map(_escape, row) for row in rows))
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape(cell: report_outline.Cell) -> str:
    if isinstance(cell, datetime):
        return timestamp(cell)
    if isinstance(cell, int):
        return f"{cell:,}"
    text = cell.action_id if isinstance(cell, Key) else cell or ""
    return _MARKUP.sub(r"\\\g<0>", escape_unprintable(" ".join(text.split())))
