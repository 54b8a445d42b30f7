"""An incident's report as people read it. The command line and the console show this outline."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from amends.app.incidents.incident_report import IncidentReport, Intervention
from amends.app.incidents.lifecycle import headline
from amends.app.queries.selection_params import to_query
from amends.domain.actions.action import Key
from amends.domain.incidents.steps import TITLES
from amends.text.phrases import class_name, count, duration, money, tally

Cell = str | int | datetime | Key | None  # A key can be shown as a link to its action.


class Section(NamedTuple):
    """Plain text, which whoever shows it must escape."""

    title: str
    text: str = ""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    fields: Sequence[tuple[str, Cell]] = ()


def summary(report: IncidentReport) -> str:
    amounts = report["orphan_amounts"]
    more = f" The open orphans have {money(amounts)} at stake." if amounts else ""
    if number := report["unreported"]:
        missing = f"The figures lack the amounts of {count(number, 'action')}"
        more += f" {missing} that retention has removed, or that no agent has reported."
    return f"{headline(report)}.{more} {report['warning'] or ''}".rstrip()


def sections(report: IncidentReport) -> Iterator[Section]:
    yield _cause(report)
    yield _table(
        "Selection",
        ["Confirmed", "By", "Actions", "Selection"],
        (
            [c["at"], c["by"], c["count"], _in_words(c["selection"])]
            for c in report["confirmations"]
        ),
    )
    yield from (section for section in _what_is_left(report) if section.rows)
    yield _table(
        "Actions by class",
        ["Class", "Open before", "Open after", "States"],
        (
            [class_name(c["class"]), c["actions"], c["open"], tally(c["states"])]
            for c in report["classes"]
        ),
    )
    yield _table(
        "Actions by step",
        ["Step", "Actions", "Outcome", "By"],
        (
            [TITLES[o["step"]], o["actions"], o["what"], ", ".join(o["people"])]
            for o in report["outcomes"]
        ),
    )
    yield _table(
        "Money",
        ["State", "Original amount", "Refund requested", "Refund confirmed by compensator"],
        (
            [m["state"], money(m["amounts"]), money(m["asked"]), money(m["returned"])]
            for m in report["money"]
        ),
        f"At stake: {money(report['amounts']) or 'not recorded'}."
        if report["money"]
        else "None of its own actions has an amount.",
    )
    yield _table(
        "Who decided what",
        ["When", "Who", "What", "Actions", "Note"],
        ([a["at"], a["by"], a["what"], _ids_or_count(a), a["note"]] for a in report["acts"]),
    )
    yield _table(
        "Time taken",
        ["Step", "Began", "Took"],
        (
            [s["step"], s["began"], duration(s["seconds"]) or "not finished"]
            for s in report["steps"]
        ),
    )


def _cause(report: IncidentReport) -> Section:
    fields: list[tuple[str, Cell]] = []
    for closing in reversed(report["closings"]):
        by = f"{closing['by']}, at {closing['at']:%Y-%m-%d %H:%M:%S} UTC"
        fields.append(("Closed earlier by" if fields else "Closed by", by))
        fields += [("Cause", closing["cause"]), ("New test", closing["test"])]
    text = "" if report["status"] == "closed" else "The incident has reopened since it was closed."
    return Section(
        "Cause and new test",
        text if fields else "They are recorded when the incident is closed.",
        fields=fields,
    )


def _what_is_left(report: IncidentReport) -> Iterator[Section]:
    yield _table(
        "Still open",
        ["Owner", "State", "Reason", "Actions"],
        ([w["owner"], w["undo_state"], w["reason"], w["actions"]] for w in report["waiting"]),
        " ".join(f"Undos wait for {wait['detail']}." for wait in report["waits"]),
    )
    yield _table(
        "New actions",
        ["Action", "Tenant"],
        ([Key(**new), new["tenant_id"]] for new in report["new_actions"]),
        "These match the selection, and arrived after the undo was confirmed."
        + _if_cut(len(report["new_actions"]), report["new"]),
    )
    yield _table(
        "Orphans",
        ["Tool", "State", "Actions", "Amount"],
        (
            [o["tool"], o["undo_state"], o["actions"], money(o["amounts"])]
            for o in report["orphaned"]
        ),
        "The incident's undos took away the cause of these actions, which the other sections do "
        "not count. Those whose state is orphaned are still in effect, and wait for a person.",
    )
    yield _table(
        "Turned away",
        ["When", "Action", "Tenant", "Tool", "Customer", "Target", "In the way"],
        (
            [
                t["ts"],
                Key(t["tenant_id"], t["action_id"]),
                *(t["tenant_id"], t["tool"], t["subject"], t["target"]),
                Key(t["tenant_id"], t["blocked_by"]),
            ]
            for t in report["turned_away"]
        ),
        "These writes failed while one of the incident's actions was in effect on their target. "
        "No undo makes them again, so their customers may still want them."
        + _if_cut(len(report["turned_away"]), report["turned_away_count"]),
    )


def _table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[Cell]], text: str = ""
) -> Section:
    return Section(title, text, columns, list(rows))


def _if_cut(listed: int, total: int | None) -> str:
    if listed == total:
        return ""
    return f" Only {listed:,} of {count(total or 0, 'action')} are listed here."


def _in_words(selection: Mapping[str, Any]) -> str:
    return "; ".join(
        f"{name.replace('_', ' ')} {', '.join(value for _, value in to_query({name: given}))}"
        for name, given in selection.items()
    )


def _ids_or_count(entry: Intervention) -> Cell:
    ids, number = entry["action_ids"], entry["count"]
    return ", ".join(ids) if len(ids) == number else number
