"""Works out what a verdict would do, in several passes over its actions."""

from collections import Counter
from typing import Any

from typing_extensions import TypedDict

from amends.app.queries.rows import decisive_fields
from amends.app.review.review_queue import load_corrected_messages
from amends.app.review.waiting_undos import WaitingUndos
from amends.app.undo.scratch import ActionSet, DiskMap, Scratch
from amends.app.undo.slices import SliceRunner
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.errors import AmendsError, Misuse
from amends.domain.proposals import runs
from amends.domain.review import corrections, verdicts, waiting_undos
from amends.domain.review.verdicts import VerdictPreview
from amends.domain.review.waiting_undos import Waiting
from amends.domain.undo import plans
from amends.domain.undo.decisions import Request, Undos
from amends.domain.undo.duplicates import merge_duplicates
from amends.domain.undo.entries import Member
from amends.domain.undo.plans import ParamsByKey
from amends.domain.values.digests import digest_of
from amends.projections.queries import related_actions


class Text(TypedDict):  # A correction that a verdict would send.
    action_id: str
    tenant_id: str
    to: str | None
    message: str


class Obstacle(TypedDict):
    action_id: str
    tenant_id: str
    why: str


def make_obstacle(key: Key, why: str) -> Obstacle:
    return Obstacle(action_id=key.action_id, tenant_id=key.tenant_id, why=why)


class VerdictPlan(plans.PlanSummary):
    def __init__(
        self,
        ledger: Ledger,
        scratch: Scratch,
        selected: ActionSet,
        request: Request,
        by_id: bool,  # The person gave action ids, not a selection.
        seen_seq: int | None,
        waiting: Waiting | None,
    ) -> None:
        super().__init__(scratch.new_map)
        self._ledger, self._selected, self._request = ledger, selected, request
        self._by_id, self._seen_seq, self._waiting = by_id, seen_seq, waiting
        # The actions that undos may wait for, by whether those undos are to be held back.
        self._awaited = {True: scratch.new_action_set(), False: scratch.new_action_set()}
        self._planner = verdicts.VerdictPlanner(request, ledger.policy, scratch.new_map)
        self._message_incidents, self._message_tenants = set[str](), set[str]()
        self._has_undos = False  # Some action is not a proposal that the verdict would run.
        self.needs_incident = False  # Some undo is in no incident yet.
        self.incidents = set[str]()  # Those that the other undos are in.
        self.overruled = Counter[str]()
        self.proposals = scratch.new_action_set()  # The proposals that the verdict lets run.
        self.members: DiskMap[Member] = scratch.new_map()
        self.duplicates: DiskMap[Member] = scratch.new_map()  # Other ids of the members' effects.
        self.texts: DiskMap[Text] = scratch.new_map()
        self.obstacles: DiskMap[Obstacle] = scratch.new_map()
        self.waiting = WaitingUndos(ledger, scratch, self._has_verdict)

    async def build(self, slices: SliceRunner, skip_corrected: bool) -> None:
        """With `skip_corrected`, recipients already corrected in the incident get no new text."""
        await slices.run(self._admit)
        if self._request.may_call_provider:
            await slices.run(self._planner.set_terms)
        if self._request.may_call_provider and skip_corrected:
            incidents, tenants = self._message_incidents, self._message_tenants
            async for messages in load_corrected_messages(self._ledger, incidents, tenants):
                self._planner.note_corrected(messages)
        await slices.run(self._rule)
        self.digest = digest_of(self.texts.values(), self.digest)
        for held in (True, False):  # An undo that waits for actions of both kinds is held back.
            for keys in self._awaited[held].slices():
                await self.waiting.add(keys, held)

    @property
    def starts_undos(self) -> bool:
        has_own = self._has_undos and self._request.may_call_provider
        return has_own or self.waiting.counts[False] > 0

    def _has_verdict(self, key: Key) -> bool:
        return key in self.members or key in self.duplicates

    def _admit(self, edits: ParamsByKey, related: RelatedActions, undos: Undos) -> None:
        """Validate a slice, and add its actions' duplicates for the later passes."""
        verdict, catalog = self._request.verdict, self._ledger.catalog
        if verdict == "retry" and any(edits.values()):
            raise Misuse("retry takes no new params. To change them, approve.")
        for key in edits:
            action, undo = related.actions.get(key), undos[key]
            if self._seen_seq not in (None, undo.seq):
                raise AmendsError(
                    f"{key.action_id!r} has moved on since you saw it: "
                    f"{verdicts.describe_status(undo)}. Nothing was changed."
                )
            if runs.lets_run(undo, verdict):
                self.proposals.add([(*key, 0, 0)])  # Their order does not matter.
            else:
                self._has_undos = True
                self.needs_incident |= not undo.incidents
                self.incidents.update(undo.incidents)
            if action and corrections.is_message(action, catalog.tool(action.tool)):
                merged = merge_duplicates(action, undo, related, undos)
                self._message_incidents.update(merged.incidents)
                self._message_tenants.add(key.tenant_id)
        plans.check_params(edits, related, self._selected)
        duplicates = self._planner.add_actions(edits, related, undos)
        rows = ((*each.key, *related_actions.sort_key(each.order)) for each in duplicates)
        self._selected.add(rows, is_selected=False)

    def _rule(self, edits: ParamsByKey, related: RelatedActions, undos: Undos) -> None:
        digest_parts = []
        for key, preview in self._planner.rule(edits, related, undos).items():
            action, is_selected = related.actions.get(key), key in self._selected
            if why := preview.obstacle or self._obstacle_in_selection(key, related, undos):
                self.obstacles[key] = make_obstacle(key, why)
            elif action and (text := self._text(action, preview, related)):
                effect = plans.effect_key(action, related)
                if is_selected or effect not in self.texts:
                    self.texts[effect] = text
            (self.members if is_selected else self.duplicates)[key] = preview.member
            if not why and waiting_undos.may_be_awaited(action, undos[key]):
                held = waiting_undos.holds_back(self._waiting, preview)
                self._awaited[held].add([(*key, 0, 0)])
            if is_selected:
                self._count(action, preview, related, is_possible=not why)
                digest_parts.append(_digest_part(key, preview, action))
        self.digest = digest_of(digest_parts, self.digest)

    def _count(
        self,
        action: Action | None,
        preview: VerdictPreview,
        related: RelatedActions,
        is_possible: bool,
    ) -> None:
        self.open += 1
        if (ruling := preview.ruling) and is_possible:
            self.rulings[ruling.step, ruling.reason] += 1
            self.overruled.update(preview.after.approval.despite if preview.after.approval else ())
        if action:
            self.amounts.add(action, related, amount_at_stake(self._ledger.catalog, action))
        if action and ruling:
            self.partial_amounts.add(action, related, plans.requested_amount(preview.after))

    def _obstacle_in_selection(self, key: Key, related: RelatedActions, undos: Undos) -> str | None:
        """Refuse risky cases in a selection, since the person has not read each timeline."""
        if self._by_id or not self._request.may_call_provider:
            return None
        undo, action = undos[key], related.actions.get(key)
        same_effect = [undos[a.key] for a in related.with_duplicates(action)] if action else [undo]
        if self._has_undos and runs.lets_run(undo, self._request.verdict):
            advice = f"select by reason, such as {undo.reason}"
            return f"that would run it, while the other selected actions would be undone: {advice}"
        if any(decision.has_other_undos for decision in same_effect):
            return "it was reported as undone elsewhere, so it has to be named by its id"
        if (self._request.verdict, undo.state) == ("retry", "orphaned"):
            return "nobody has asked to undo this orphan, so there is nothing to retry"
        return None

    def _text(
        self, action: Action, preview: VerdictPreview, related: RelatedActions
    ) -> Text | None:
        if not (verb := preview.ruling.verb if preview.ruling else None):
            return None
        tool = self._ledger.catalog.tool(action.tool)
        params = corrections.params_to_send(action, tool, preview.after, verb, related.opted_out)
        if not isinstance(text := params.get("message"), str):
            return None
        to = corrections.address(action, tool)
        return Text(action_id=action.action_id, tenant_id=action.tenant_id, to=to, message=text)


def _digest_part(key: Key, preview: VerdictPreview, action: Action | None) -> list[Any]:
    ruling, approval, terms = preview.ruling, preview.after.approval, preview.member.terms
    result = [ruling and ruling.final_step, approval and approval.despite, terms and terms.params]
    return [*key, preview.member.seq, decisive_fields(action), *result]
