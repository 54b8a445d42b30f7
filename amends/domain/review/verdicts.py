"""People's verdicts on review items: whether a verdict can be given, and what it does."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.proposals import runs
from amends.domain.review import corrections
from amends.domain.undo import decisions
from amends.domain.undo.decisions import PENDING, QUEUED, Approval, Decision, Request, Undos
from amends.domain.undo.duplicates import merge_duplicates, params_are_fixed
from amends.domain.undo.entries import NO_TERMS, Member, Terms
from amends.domain.undo.objections import objections
from amends.domain.undo.plans import MapFactory, ParamsByKey, ScratchMap, SimulatedUndos
from amends.domain.undo.rulings import Policy, Ruling
from amends.domain.undo.triage import rule_in_order
from amends.domain.values.times import format_time

INCOMPLETE_CORRECTION = "its correction is incomplete: give the `message` to send"
_UNSAFE_TO_REPEAT = ("called_already", "key_expired", "in_doubt")
_PARAMS_ARE_FIXED = "an attempt is running or may have run, so its params cannot be changed"


@dataclass(frozen=True)
class VerdictPreview:
    """What a verdict would do to one action."""

    member: Member
    after: Decision  # The undo as the verdict would leave it.
    ruling: Ruling | None = None  # For approve and retry, what the decision table would rule.
    obstacle: str | None = None  # Why the verdict cannot be given.


def apply_verdict(undo: Decision, request: Request, member: Member) -> Decision | None:
    """Apply a verdict if the undo is unchanged since the person saw it, so only one counts."""
    if undo.seq != member.seq or not (verdict := request.verdict):
        return None
    terms = member.terms or NO_TERMS
    if undo.run and runs.is_about_run(undo, verdict, terms.status is None):
        return runs.apply_verdict(undo, undo.run, request, terms.params)
    request = request.replace(incident=undo.incidents[-1]) if undo.incidents else request
    changes: dict[str, Any] = {"by": request.by, "request": request, "cause": None}
    changes["incidents"] = undo.incidents_with(request.incident)
    changes["rested_on"] = terms.status
    if request.outcome or not undo.has_wrong_amount:  # Only a person's fix corrects an amount.
        stays = undo.in_doubt and not request.outcome  # The attempt's key will be used again.
        changes |= {"ref": None, "amount": undo.amount if stays else None}
    if request.may_call_provider:
        changes |= {"approval": terms.approval, "params": terms.params, "params_at": request.at}
        changes["first_asked"] = undo.first_asked or request.at
        return undo.next_decision(verdict, "requested", request.at, None, request.note, **changes)
    reason = "by_hand" if request.outcome else None
    state = request.outcome or "kept"
    return undo.next_decision(verdict, state, request.at, reason, request.note, **changes)


def is_about_run(verdict: decisions.Verdict | None, undo: Decision, action: Action | None) -> bool:
    return runs.is_about_run(undo, verdict, action is not None and action.is_held_by_amends)


def _can_be_given(
    request: Request, undo: Decision, action: Action | None, as_duplicate: bool = False
) -> bool:
    if is_about_run(request.verdict, undo, action):
        return not as_duplicate
    if request.outcome in ("reversed", "compensated") and is_about_run("reject", undo, action):
        return False  # The proposal has not run, so there was nothing to reverse.
    if request.verdict == "keep":
        # A pending proposal that was kept would neither run nor be cancelled.
        return undo.state in (*QUEUED, "requested", "none") and not runs.is_pending(undo, action)
    return undo.state in QUEUED or (as_duplicate and undo.state == "requested")


def describe_status(undo: Decision) -> str:
    """Describe an undo's status and who set it, for a person whose verdict cannot be given."""
    request = undo.request or (undo.run and undo.run.verdict)
    if request and request.verdict:
        outcome = "" if undo.state == "none" else f", and it is {undo.state}"
        return f"{request.by} said {request.verdict} at {format_time(request.at)}{outcome}"
    if runs.is_withdrawable(undo):
        return "it is a proposal that has not run, and the verdict `reject` withdraws it"
    if undo.state == "none":
        return "it has been started" if undo.run else "it is not in the review queue"
    return f"it is {undo.state}" + (f", by {undo.by}" if undo.by else "")


def preview_verdict(
    edits: ParamsByKey,
    request: Request,
    related: RelatedActions,
    undos: Undos,
    policy: Policy,
    corrected: Iterable[tuple[Action, Decision]] = (),
) -> dict[Key, VerdictPreview]:
    """Preview a verdict on a few actions, all of which are in `related`."""
    planner = VerdictPlanner(request, policy, dict)
    duplicates = planner.add_actions(edits, related, undos)
    keys = dict.fromkeys((*edits, *(duplicate.key for duplicate in duplicates)))
    planner.set_terms(keys, related, undos)
    planner.note_corrected(corrected)
    return planner.rule(keys, related, undos)


class _Case(NamedTuple):
    """The planner's working state for one action."""

    undo: Decision  # As first read. If the undo has changed since, the verdict is too late.
    params: dict[str, Any]
    terms: Terms | None  # None if the verdict cannot be given on this action.
    settled: Decision | None = None  # How the undo would end, if it needs no compensator.

    @property
    def member(self) -> Member:
        return Member.of(self.undo, None if self.terms == NO_TERMS else self.terms)


class VerdictPlanner:
    """Works out a verdict in passes. Call each public method on every slice, in the order below."""

    def __init__(self, request: Request, policy: Policy, new_map: MapFactory) -> None:
        self._request, self._policy = request, policy
        self._cases: ScratchMap[_Case] = new_map()
        # Each recipient's leader, which is the one message that is corrected, and its precedence.
        self._leaders: ScratchMap[tuple[tuple[Any, ...], Key]] = new_map()

    def add_actions(
        self, edits: ParamsByKey, related: RelatedActions, undos: Undos
    ) -> list[Action]:
        """Add actions, and return their duplicates, which the later passes must include too."""
        request, duplicates = self._request, []
        for key, params in edits.items():
            undo, action = undos[key], related.actions.get(key)
            if not _can_be_given(request, undo, action):
                self._cases[key] = self._cases.get(key) or _Case(undo, params, None)
                continue
            terms = _closing_terms(request, undo, action)
            if self._lets_run(undo):
                given = corrections.encode_params(params)
                terms = Terms(params=given or (undo.run and undo.run.params))
            self._cases[key] = _Case(undo, params, terms)
            if action and not is_about_run(request.verdict, undo, action):
                for other in (each for each in related.with_same_ref(action) if each is not action):
                    other_undo = undos[other.key]
                    if _can_be_given(request, other_undo, other, as_duplicate=True):
                        terms = _closing_terms(request, other_undo, other)
                        self._cases[other.key] = _Case(other_undo, params, terms)
                        duplicates.append(other)
        return duplicates

    def set_terms(self, keys: Collection[Key], related: RelatedActions, undos: Undos) -> None:
        """Work out each action's params and approval. Only approve and retry need this pass."""
        simulated, updates = SimulatedUndos(undos, self._simulate), {}
        for key in keys:
            if self._requests_undo(case := self._case(key)):
                before = merge_duplicates(related.actions.get(key), case.undo, related, undos)
                terms = _terms_for(key, case.params, before, related, simulated, self._policy)
                updates[key] = case, terms
        for key, (case, terms) in updates.items():
            self._cases[key] = case._replace(terms=terms)
            if (action := related.actions.get(key)) and (to := self._addressee(action, terms)):
                tool = self._policy.catalog.tool(action.tool)
                approved = case.undo.replace(params=terms.params)
                correction = corrections.correction_of(action, tool, approved)
                is_new = not corrections.other_sender(correction, action, related, undos)
                was_sent = action.status != "held"
                # The greatest tuple leads. Only earlier corrections have True in first position.
                self._nominate(to, key, (False, case.undo.in_doubt, is_new, was_sent, action.order))

    def note_corrected(self, corrected: Iterable[tuple[Action, Decision]]) -> None:
        """Make earlier corrections the leaders, so that their recipients get no second one."""
        for action, undo in corrected:
            case = self._cases.get(action.key)
            is_other = not (case and self._requests_undo(case))
            if is_other and _is_sending(undo) and (to := _recipient(action, self._policy.catalog)):
                self._cases[action.key] = case or _Case(undo, {}, None)
                self._nominate(to, action.key, (True, action.order))

    def rule(
        self, keys: Collection[Key], related: RelatedActions, undos: Undos
    ) -> dict[Key, VerdictPreview]:
        """Return what the verdict would do to each action. Give the slices newest first."""
        cases = {key: self._with_leader(self._case(key), related) for key in keys}
        after = {key: self._after(case) for key, case in cases.items()}
        simulated, catalog = SimulatedUndos(undos, self._simulate), self._policy.catalog
        simulated.update(after)
        to_undo = [key for key, case in cases.items() if self._requests_undo(case)]
        rulings = rule_in_order(to_undo, related, simulated, self._policy, self._request.at)
        previews = {}
        for key, case in cases.items():
            undo, ruling, obstacle = case.undo, rulings.get(key), None
            if ruling:
                obstacle = _obstacle_to_undo(undo, after[key], ruling, related, undos, catalog)
                if ruling.state != "requested":
                    self._cases[key] = case._replace(settled=simulated[key])
            elif not case.terms:
                obstacle = describe_status(undo)
            elif self._lets_run(undo):
                obstacle = runs.obstacle_to_run(undo, after[key], related.actions[key], catalog)
                ruling = Ruling("permit" if undo.run and undo.run.by_agent else "execute", "none")
            previews[key] = VerdictPreview(case.member, after[key], ruling, obstacle)
        return previews

    def _case(self, key: Key) -> _Case:
        return cast(_Case, self._cases.get(key))

    def _lets_run(self, undo: Decision) -> bool:
        return self._request.may_call_provider and runs.lets_run(undo, self._request.verdict)

    def _requests_undo(self, case: _Case) -> bool:
        return (
            bool(case.terms) and self._request.may_call_provider and not self._lets_run(case.undo)
        )

    def _after(self, case: _Case) -> Decision:
        return (case.terms and apply_verdict(case.undo, self._request, case.member)) or case.undo

    def _simulate(self, key: Key) -> Decision | None:
        case = self._cases.get(key)
        return (case.settled or self._after(case)) if case else None

    def _addressee(self, action: Action, terms: Terms) -> corrections.Recipient | None:
        is_approved = action.has_effect and terms.approval
        return _recipient(action, self._policy.catalog) if is_approved else None

    def _nominate(self, to: corrections.Recipient, key: Key, precedence: tuple[Any, ...]) -> None:
        if not (leader := self._leaders.get(to)) or precedence > leader[0]:
            self._leaders[to] = precedence, key

    def _with_leader(self, case: _Case, related: RelatedActions) -> _Case:
        """Point the approval at its recipient's leader, so that a recipient gets one correction."""
        action, terms = related.actions.get(case.undo.key), case.terms
        if not (action and terms and terms.approval and (to := self._addressee(action, terms))):
            return case
        _, leader = self._leaders.get(to) or ((), action.key)
        effect = related.with_duplicates(action)
        leads = case.undo.in_doubt or any(each.key == leader for each in effect)
        approval = terms.approval.replace(follows=None if leads else leader.action_id)
        return case._replace(terms=terms.replace(approval=approval))


def _closing_terms(request: Request, undo: Decision, action: Action | None) -> Terms:
    if request.verdict == "reject" and undo.run and action and not action.is_held_by_amends:
        return Terms(status=action.status)  # Too late to withdraw the proposal, so it is kept.
    if request.outcome not in ("cancelled", "recorded"):
        return NO_TERMS
    return Terms(status=action.status if action else "held")


def _terms_for(
    key: Key,
    edits: dict[str, Any],
    before: Decision,
    related: RelatedActions,
    undos: Undos,
    policy: Policy,
) -> Terms:
    """Return an approval's terms: the current objections, overruled, and the text as shown."""
    action, request = related.actions.get(key), undos[key].request
    if not (action and request and request.verdict == "approve"):
        if kept := before.approval:
            # An empty ref would also overrule every later reported undo that has no ref.
            kept = kept.replace(seen=tuple(filter(None, kept.seen)))
        return Terms(params=before.params, approval=kept)
    given = corrections.person_params(before) | corrections.fill_message(edits, action)
    tool = policy.catalog.tool(action.tool)
    if "message" not in given and tool.correction:
        given["message"] = tool.correction.fill(action.as_dict())
    despite = [
        objection.reason
        for objection in objections(key, related, undos, policy, request.at)
        if objection.can_be_overruled and objection.reason
        # Someone else may be undoing it. Only a person who was shown that can overrule it.
        if objection.reason != "uncertain" or before.reason == "uncertain"
    ]
    if before.reason == "past_retention":  # Only a state store can tell, so no preview shows it.
        despite.append(before.reason)
    seen = (ref for each in related.with_duplicates(action) for ref in undos[each.key].said_refs)
    approval = Approval(by=request.by, despite=tuple(despite), seen=tuple(dict.fromkeys(seen)))
    return Terms(params=corrections.encode_params(given), approval=approval)


def _recipient(action: Action, catalog: Catalog) -> corrections.Recipient | None:
    tool = catalog.tool(action.tool)
    return corrections.recipient(action, tool) if corrections.is_message(action, tool) else None


def _is_sending(undo: Decision) -> bool:
    """Whether the undo's own correction was sent, may have been, or is about to be."""
    if undo.correction_leader:
        return False
    under_way = undo.approval is not None and undo.state in (*PENDING, "unknown")
    return under_way or undo.in_doubt or undo.state == "compensated"


def _obstacle_to_undo(
    undo: Decision,
    after: Decision,
    ruling: Ruling,
    related: RelatedActions,
    undos: Undos,
    catalog: Catalog,
) -> str | None:
    action = related.actions.get(undo.key)
    before = merge_duplicates(action, undo, related, undos)
    approving = after.request is not None and after.request.verdict == "approve"
    if before.reason == "undone_twice":
        return "it was undone twice already"
    if action is None:
        return "no report of it has arrived" if approving else None
    if ruling.state in QUEUED and (approving or ruling.reason in _UNSAFE_TO_REPEAT):
        return ruling.detail
    tool = catalog.tool(action.tool)
    sent = corrections.merged_params(action, tool, after)
    has_text = approving and ruling.calls_provider and ruling.step != "cancel" and "message" in sent
    if has_text and not (isinstance(sent["message"], str) and sent["message"].strip()):
        return INCOMPLETE_CORRECTION
    unchecked = has_text and not corrections.recipient(action, tool)
    if unchecked and any(each.opts_out for each in catalog.tools.values()):
        return f"its recipient is unknown and may have opted out: set `recipient` for {action.tool}"
    are_fixed = ruling.calls_provider and any(
        params_are_fixed(undos[a.key]) for a in related.with_duplicates(action)
    )
    if are_fixed and corrections.merged_params(action, tool, before) != sent:
        return _PARAMS_ARE_FIXED
    return None
