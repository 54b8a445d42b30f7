"""Simulated operators, whose commands race each other. Each command is a process.

The real use cases are mostly SQL, which the simulation lacks. So a command here reads the published
rows, and applies the same rules to them.
"""

from contextlib import suppress

from amends.app.gate import freezes
from amends.app.queries.freshness import try_catch_up
from amends.app.runtime import workers
from amends.app.undo import confirmation
from amends.app.undo.confirmation import split_into_chunks
from amends.domain.errors import AmendsError
from amends.domain.offsets import Topic
from amends.domain.review import verdicts
from amends.domain.undo.decisions import QUEUED, is_open
from amends.domain.undo.entries import Member, PlanSeal, encode_entry
from amends.domain.undo.triage import request_undo
from amends.streams.log.protocol import batched
from simulation.loop import Process
from simulation.story import SECONDS

INCIDENTS = ("first", "second")
_VERDICTS = ["approve", "approve", "retry", "retry", "retry", "reject", "keep", "done"]


class People:
    def __init__(self, world, story, provider, fleet, auditor):
        self._world, self._story, self._provider = world, story, provider
        self._fleet, self._auditor, self._dice = fleet, auditor, world.plot("people")
        self._commands = []

    @property
    def are_busy(self):
        return any(not (task.done() or process.is_dead) for process, task in self._commands)

    def begin(self):
        dice, after = self._dice, self._world.loop.after
        self._world.on_ambush.append(lambda: self._run(self._pause_undos))
        for _ in range(dice.randint(0, 2)):
            after(dice.uniform(1, SECONDS), self._run, self._undo)
        for _ in range(dice.choice([0, 2, 4, 8])):
            at = dice.uniform(3, SECONDS)
            for _ in range(dice.choice([1, 1, 2])):
                after(at, self._run, self._review)
        if dice.random() < 0.15:
            after(dice.uniform(1, 8), self._run, self._pause_undos)
        after(dice.uniform(1, 8), self._run, self._read)

    async def release_pauses(self):
        for incident in self._auditor.record.incidents_to_resume():
            await freezes.append_control(
                self._fleet.open(()), "resume", "ops", None, incident=incident
            )

    def _run(self, command):
        name = f"person-{len(self._commands) + 1}"
        dice = self._world.plot(name)
        own = self._fleet.command_roles if dice.random() < 0.3 else ()

        async def run():
            try:
                await command(self._fleet.open(own), name, dice)
            except AmendsError as error:
                self._world.note("command refused", type(error).__name__)
            self._fleet.close(process)

        process = Process(name)
        self._commands.append((process, self._world.loop.start(run(), process)))

    async def _undo(self, ledger, by, dice):
        related, undos = await _look(ledger)
        if is_named := dice.random() < 0.4:
            keys = dice.sample(list(related.actions), min(dice.randint(1, 3), len(related.actions)))
        else:
            keys = [key for key, each in related.actions.items() if each.prompt_version == "v2"]
        terms = {"incident": dice.choice(INCIDENTS), "max_failures": dice.choice([1, 5])}
        request = confirmation.new_request(by, None, review=dice.random() < 0.15, **terms)
        members = [
            Member.of(undo)
            for undo in (undos[key] for key in keys)
            if is_open(related.actions[undo.key], undo)
            or (is_named and request_undo(undo, request, undo.seq))
        ]
        await _commit(ledger, request, members)

    async def _review(self, ledger, by, dice):
        """Give a random verdict without checking the provider. Only `done` is always truthful."""
        related, undos = await _look(ledger)
        if not (queue := [key for key, undo in undos.items() if undo.state in QUEUED]):
            return
        verdict = dice.choice(_VERDICTS)
        keys = queue if verdict != "done" and dice.random() < 0.2 else [dice.choice(queue)]
        if verdict == "done":
            effect = self._story.effect_of[keys[0].action_id]
            if effect.status != "committed":
                return
            self._provider.undo_by_hand(effect)
        outcome = "compensated" if verdict == "done" else None
        request = confirmation.new_request(by, None, verdict=verdict, outcome=outcome)
        edits = {key: {} for key in keys}
        proposals = verdicts.preview_verdict(edits, request, related, undos, ledger.policy).values()
        if not any(proposal.obstacle for proposal in proposals):
            await _commit(ledger, request, [proposal.member for proposal in proposals])

    async def _pause_undos(self, ledger, by, dice):
        incident = dice.choice([None, None, *INCIDENTS])
        with suppress(AmendsError):
            await freezes.append_control(ledger, "pause", by, None, incident=incident)
        await self._world.wait(2, 8)
        await freezes.append_control(ledger, "resume", by, None, incident=incident)

    async def _read(self, ledger, by, dice):
        asked = self._world.now
        as_of = await try_catch_up(ledger)
        self._auditor.answer_given(asked, as_of, ledger.database.tables.related()[0].actions)


async def _look(ledger):
    await ledger.pipeline.catch_up()
    return await ledger.database.answer(ledger.database.tables.related())


async def _commit(ledger, request, members):
    if not members:
        return
    seal = PlanSeal(plan_id=request.id, request=request, selection={}, expected=len(members))
    for values in (
        *batched(map(encode_entry, split_into_chunks(request.id, members))),
        [encode_entry(seal)],
    ):
        await ledger.log.append(Topic.DECISIONS, values)
    if ledger.pipeline.own_roles:
        await workers.run_until_idle(ledger, ledger.worker())
