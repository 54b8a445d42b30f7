"""What stays of an erased report: its ids, times, amount and status, as the ledger had them."""

from collections.abc import Iterable

from msgspec.structs import replace

from amends.domain.actions.action import IS_ERASED, IS_REMOVED
from amends.domain.actions.reports import Report
from amends.domain.erasure.pseudonyms import erased_args, pseudonym
from amends.domain.values import exact_json

_PERSONAL = dict.fromkeys(("url", "result", "prior_state", "new_state", "inverse"))


def erased(report: Report, causes: Iterable[str] = ()) -> Report:
    """`causes` are those of its action, some of which were inferred from the args."""
    undo = report.undo and exact_json.loads(report.undo)
    undo = undo and {name: undo.get(name) for name in ("by", "ref", "state")}
    may_have_duplicates = report.args is not None and report.class_ != 0
    return replace(
        report,
        **_PERSONAL,
        subject=report.subject and pseudonym(report.subject),
        target=report.target and pseudonym(report.target),
        target_list=tuple(map(pseudonym, report.target_list)),
        args=erased_args(exact_json.loads(report.args or "")) if may_have_duplicates else None,
        caused_by=() if report.is_update else tuple(dict.fromkeys((*causes, *report.caused_by))),
        observed_by=(),
        undo=exact_json.as_text(undo) if undo else None,
        other=IS_ERASED,
    )


def removed(report: Report) -> Report:
    """Keep only what tells whether a later report is the same effect, or a new one."""
    relations = dict.fromkeys(
        ("call_id", "subject", "target", "supersedes", "undoes", "undoes_ref")
    )
    return replace(erased(report), **relations, target_list=(), caused_by=(), other=IS_REMOVED)


def without_key(report: Report) -> Report:
    """Return the report of a record that came as a placeholder. Its args are not known, so it
    counts as no other action's duplicate."""
    unknown = None if report.is_update else exact_json.as_text(report.action_id)
    return erased(replace(report, args=report.args or unknown))
