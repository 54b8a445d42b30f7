"""What a verdict would do, worked out in a few passes over its actions."""

from collections import Counter
from typing import Any

from typing_extensions import TypedDict

from amends.app.queries.rows import fields_of
from amends.app.review import review_queue as review_queue_views
from amends.app.undo.scratch import DiskMap, Scratch, Subjects
from amends.app.undo.slices import Slices
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.errors import AmendsError, Misuse
from amends.domain.proposals import runs
from amends.domain.review import corrections, verdicts
from amends.domain.review.verdicts import Proposal
from amends.domain.undo import plans
from amends.domain.undo.decisions import Decision, Request, Undos
from amends.domain.undo.duplicates import as_one_effect
from amends.domain.undo.entries import Member
from amends.domain.undo.plans import Edits
from amends.domain.values.digests import digest_of
from amends.projections.queries import related_actions


class Text(TypedDict):
    action_id: str
    tenant_id: str
    to: str | None
    message: str


class Obstacle(TypedDict):
    action_id: str
    tenant_id: str
    why: str


def obstacle_to(key: Key, why: str) -> Obstacle:
    return Obstacle(action_id=key.action_id, tenant_id=key.tenant_id, why=why)


class VerdictPlan(plans.Summary):
    """`named` says that the person gave the actions by id, and `seq` is the one that they saw."""

    def __init__(
        self,
        ledger: Ledger,
        scratch: Scratch,
        subjects: Subjects,
        request: Request,
        named: bool,
        seq: int | None,
    ) -> None:
        super().__init__(scratch.new_map)
        self._ledger, self._subjects, self._request = ledger, subjects, request
        self._named, self._seq = named, seq
        self._proposer = verdicts.Proposer(request, ledger.policy, scratch.new_map)
        self._incidents, self._tenants = set[str](), set[str]()  # Of its messages.
        self._has_undos = False  # Beside the proposals that it lets run.
        self.needs_incident = False  # Some of its undos are in none.
        self.despite = Counter[str]()
        self.to_run = scratch.new_subjects()
        self.members: DiskMap[Member] = scratch.new_map()
        self.duplicates: DiskMap[Member] = (
            scratch.new_map()
        )  # Those that the person did not choose.
        self.texts: DiskMap[Text] = scratch.new_map()
        self.obstacles: DiskMap[Obstacle] = scratch.new_map()

    async def work_out(self, slices: Slices, looks_back: bool) -> None:
        """With `looks_back`, a correction that an incident has sent already serves again."""
        await slices.run(self._admit)
        if self._request.runs:
            await slices.run(self._proposer.set_terms)
        if self._request.runs and looks_back and self._incidents:
            await self._note_earlier_corrections()
        await slices.run(self._rule)
        self.digest = digest_of(self.texts.values(), self.digest)

    def _admit(self, edits: Edits, related: RelatedActions, undos: Undos) -> None:
        verdict, catalog = self._request.verdict, self._ledger.catalog
        if verdict == "retry" and any(edits.values()):
            raise Misuse("retry takes no new params. To change them, approve.")
        for key in edits:
            action, undo = related.actions.get(key), undos[key]
            if self._seq not in (None, undo.seq):
                raise AmendsError(
                    f"{key.action_id!r} has moved on since you saw it: "
                    f"{verdicts.standing(undo)}. Nothing was changed."
                )
            if runs.lets_run(undo, verdict):
                self.to_run.add([(*key, 0, 0)])
            else:
                self._has_undos = True
                self.needs_incident |= not undo.incidents
            if action and corrections.is_message(action, catalog.tool(action.tool)):
                self._incidents.update(as_one_effect(action, undo, related, undos).incidents)
                self._tenants.add(key.tenant_id)
        plans.check_params(edits, related, self._subjects)
        duplicates = self._proposer.admit(edits, related, undos)
        self._subjects.add(
            ((*t.key, *related_actions.sort_key(t.order)) for t in duplicates), is_chosen=False
        )

    async def _note_earlier_corrections(self) -> None:
        async for messages in review_queue_views.corrected(
            self._ledger, self._incidents, self._tenants
        ):
            self._proposer.note_corrected(messages)

    def _rule(self, edits: Edits, related: RelatedActions, undos: Undos) -> None:
        seen = []
        for key, proposal in self._proposer.rule(edits, related, undos).items():
            action, is_chosen = related.actions.get(key), key in self._subjects
            if why := proposal.obstacle or self._needs_its_id(key, related, undos):
                self.obstacles[key] = obstacle_to(key, why)
            elif action and (text := self._text(action, proposal, related)):
                effect = plans.effect_key(action, related)
                if is_chosen or effect not in self.texts:
                    self.texts[effect] = text
            (self.members if is_chosen else self.duplicates)[key] = proposal.member
            if is_chosen:
                self._count(action, proposal, related, is_possible=not why)
                seen.append(_as_seen(key, proposal, action))
        self.digest = digest_of(seen, self.digest)

    def _count(
        self, action: Action | None, proposal: Proposal, related: RelatedActions, is_possible: bool
    ) -> None:
        self.open += 1
        if (ruling := proposal.ruling) and is_possible:
            self.rulings[ruling.step, ruling.reason] += 1
            self.despite.update(proposal.after.approval.despite if proposal.after.approval else ())
        if action:
            self.amounts.add(action, related, amount_at_stake(self._ledger.catalog, action))
        if action and ruling:
            self.partial_amounts.add(action, related, plans.part_asked(proposal.after))

    def _needs_its_id(self, key: Key, related: RelatedActions, undos: Undos) -> str | None:
        """Whoever settles a whole selection has not read each timeline."""
        if self._named or not self._request.runs:
            return None
        undo, action = undos[key], related.actions.get(key)
        effect: list[Decision] = (
            [undos[a.key] for a in related.effect(action)] if action else [undo]
        )
        if self._has_undos and runs.lets_run(undo, self._request.verdict):
            advice = f"select by --reason, such as {undo.reason}"
            return f"that would run it, and undo the others: {advice}"
        if any(each.said_undone for each in effect):
            return "it was reported as undone elsewhere, so it has to be named by its id"
        if (self._request.verdict, undo.state) == ("retry", "orphaned"):
            return "nobody has asked to undo this orphan, so there is nothing to retry"
        return None

    def _text(self, action: Action, proposal: Proposal, related: RelatedActions) -> Text | None:
        if not (verb := proposal.ruling.verb if proposal.ruling else None):
            return None
        tool = self._ledger.catalog.tool(action.tool)
        sent = corrections.to_send(action, tool, proposal.after, verb, related.opted_out)
        if not isinstance(message := sent.get("message"), str):
            return None
        to = corrections.address(action, tool)
        return Text(action_id=action.action_id, tenant_id=action.tenant_id, to=to, message=message)


def _as_seen(key: Key, proposal: Proposal, action: Action | None) -> list[Any]:
    ruling, approval, terms = proposal.ruling, proposal.after.approval, proposal.member.terms
    would = [ruling and ruling.ends_as, approval and approval.despite, terms and terms.params]
    return [*key, proposal.member.seq, fields_of(action), *would]
