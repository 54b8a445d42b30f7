"""What stays of an erased report: its ids, times, amount and status, as the ledger had them."""

import hashlib
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from amends.domain.actions.action import IS_ERASED, Action, Key
from amends.domain.actions.related import effect_labels
from amends.domain.actions.reports import Report
from amends.domain.erasure.placeholders import ERASED
from amends.domain.values import exact_json

PSEUDONYM_START, PSEUDONYM_DIGITS = "erased-", 24
_PERSONAL = dict.fromkeys(("url", "result", "prior_state", "new_state", "inverse"))


def pseudonym(subject: str) -> str:
    """Return the subject of a person's erased actions. A pseudonym is its own pseudonym."""
    if (
        subject.startswith(PSEUDONYM_START)
        and len(subject) == len(PSEUDONYM_START) + PSEUDONYM_DIGITS
    ):
        return subject
    digest = hashlib.sha256(subject.encode(errors="surrogatepass")).hexdigest()
    return PSEUDONYM_START + digest[:PSEUDONYM_DIGITS]


def erased(report: Report, targets: Sequence[str] = (), args: str | None = None) -> Report:
    undo = report.undo and exact_json.loads(report.undo)
    undo = undo and {name: undo.get(name) for name in ("by", "ref", "state")}
    return replace(
        report,
        **_PERSONAL,
        subject=report.subject and pseudonym(report.subject),
        observed_by=(),
        target=targets[0] if targets else None,
        target_list=tuple(targets) if report.target_list else (),
        args=args,
        undo=exact_json.as_text(undo) if undo else None,
        other=IS_ERASED,
    )


def restate(
    reports: Sequence[Report], actions: Mapping[Key, Action], shared_targets: Container[str]
) -> Iterator[Report]:
    """Erase one person's reports, and keep what counts and other people's undos depend on.

    That is the causes which were inferred from args, the targets that others have too, and which
    of the actions with one key or ref are duplicates.
    """
    stand_ins = _stand_ins_for_args(actions)
    for report in reports:
        key = Key(report.tenant_id, report.action_id)
        kept = erased(report, [target for target in report.targets if target in shared_targets])
        if not report.is_update and (action := actions.get(key)):
            kept.args = stand_ins.get(key)
            kept.caused_by = tuple(dict.fromkeys((*action.caused_by, *report.caused_by)))
        yield kept


def _stand_ins_for_args(actions: Mapping[Key, Action]) -> dict[Key, str]:
    """Name the args that tell apart actions with one key or ref, after an action that had them."""
    alike: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
    args = {key: exact_json.comparison_key(action.args) for key, action in actions.items()}
    for key, action in actions.items():
        for label in effect_labels(action):
            alike[label].add(args[key])
    telling = {each for group in alike.values() if len(group) > 1 for each in group}
    named_after = {args[key]: key.action_id for key in sorted(actions) if args[key] in telling}
    return {
        key: exact_json.as_text({ERASED: named_after[args[key]]})
        for key in actions
        if args[key] in telling
    }
