"""All that the ledger has about one person, and the entry that erases it."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from typing_extensions import TypedDict

from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.reports import Report, report_of
from amends.domain.erasure import placeholders
from amends.domain.erasure.entries import Erasure, Person
from amends.domain.erasure.erased import Erased
from amends.domain.erasure.mentions import mentions, subject_pattern
from amends.domain.erasure.restatements import erased
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import Misuse, Unreadable, quoted
from amends.domain.events.models import ActionRecorded
from amends.domain.events.parser import read_event
from amends.domain.gate.holds import Hold, HoldsForgotten, read_hold
from amends.domain.offsets import HOLDS, Span
from amends.domain.proposals import runs
from amends.domain.undo.decisions import PENDING, QUEUED, Decision, State, Undos, is_open
from amends.domain.undo.undo_messages import UndoMessage
from amends.projections.clickhouse.database import Database
from amends.projections.erasure import personal_rows
from amends.projections.erasure.personal_rows import PersonalRows
from amends.projections.queries.actions import add_duplicates, load, load_with_undos

_IDS = ("action_id", "call_id", "idempotency_key", "external_ref")


class OpenAction(TypedDict):
    action_id: str
    tool: str | None
    undo_state: State
    amount: Decimal | None
    currency: str | None


async def find_tenant(database: Database, subject: str) -> str:
    tenants = sorted({tenant for tenant, _ in await personal_rows.spellings(database, subject)})
    if len(tenants) > 1:
        raise Misuse(
            f"Several tenants have this subject: {', '.join(map(quoted, tenants))}. They may mean "
            "different people, so give --tenant."
        )
    return tenants[0] if tenants else "default"


@dataclass(frozen=True, kw_only=True)
class Findings:
    subject: str  # As agents gave it, unless only the pseudonym is known.
    count: int  # The actions to erase.
    keys: set[Key]
    actions: dict[Key, Action]
    undos: Undos
    reports: list[Report]
    undo_messages: list[UndoMessage]
    own_calls: set[str]
    entries: list[Span]  # Of the decisions topic.
    rejects: list[Span]
    mentioned_in: list[str]
    shared_plans: int

    @classmethod
    async def of(cls, ledger: Ledger, person: Person, subject: str | None = None) -> "Findings":
        """The roles must be up to date."""
        database, catalog = ledger.database.maintenance, ledger.catalog
        if subject in (None, person.subject):
            known = (name for _, name in await personal_rows.spellings(database, person.subject))
            subject = next((name for name in known if name != person.subject), None)
        subject = subject or person.subject
        keys = await personal_rows.action_keys(database, person)
        keys |= await _duplicates_without_subject(ledger, keys)
        rows = await PersonalRows.of(database, person, keys)
        actions, undos = await load_with_undos(database, keys)
        reports, (plans, shared_plans) = await rows.reports(), await rows.plans()
        calls = {report.call_id for report in reports if report.call_id}
        own_calls = calls - await rows.shared_calls(calls)
        fields = {path[-1] for t in catalog.tools.values() if t.subject for path in t.subject.paths}
        pattern = subject_pattern(subject, {"subject", *fields})
        is_resumed = person.key in (await ledger.pipeline.writer.erasures.follow()).unfinished
        whole = {Key(r.tenant_id, r.action_id) for r in reports if not r.is_erased}
        return cls(
            subject=subject,
            count=len(keys if is_resumed else whole),
            keys=keys,
            actions=actions,
            undos=undos,
            reports=reports,
            undo_messages=await rows.undo_messages(calls),
            own_calls=own_calls,
            entries=[*await rows.decisions(), *plans],
            rejects=[
                record
                async for record, raw in personal_rows.rejects(database)
                if mentions(raw, person.tenant_id, pattern, keys, own_calls)
            ],
            mentioned_in=await rows.others_that_mention(subject, calls - own_calls),
            shared_plans=shared_plans,
        )

    @property
    def records(self) -> SpanSet:
        places = [r.place for r in self.reports] + [m.place for m in self.undo_messages]
        return SpanSet([*map(Span.of_place, places), *self.entries, *self.rejects])

    @property
    def under_way(self) -> list[OpenAction]:
        def needs_data(undo: Decision, action: Action | None) -> bool:
            is_active = undo.state in (*PENDING, *QUEUED) or undo.check_at is not None
            return is_active or runs.is_pending(undo, action)

        whole = (key for key in sorted(self.keys) if not self._is_erased(key))
        return [self._row(k) for k in whole if needs_data(self.undos[k], self.actions.get(k))]

    @property
    def still_open(self) -> list[OpenAction]:
        whole = (key for key in sorted(self.actions) if not self._is_erased(key))
        return [self._row(key) for key in whole if is_open(self.actions[key], self.undos[key])]

    def erasure(self, done: Erased) -> Erasure:
        """Return the entry that erases all that was found, apart from what is `done`."""
        reports = [r for r in self.reports if not done.records.has(Span.of_place(r.place))]
        messages = (m for m in self.undo_messages if not done.records.has(Span.of_place(m.place)))
        causes = {tuple(key): action.caused_by for key, action in self.actions.items()}
        return Erasure(
            calls=sorted(self.own_calls),
            reports=[erased(r, causes.get((r.tenant_id, r.action_id), ())) for r in reports],
            undo_messages=[message.replace(note=None) for message in messages],
            records=[
                record for record in (*self.entries, *self.rejects) if not done.records.has(record)
            ],
        )

    async def holds(self, ledger: Ledger, done: Erased) -> list[Span]:
        """Search the log for what no table has: results for replays, and holds that lost a race."""

        def is_theirs(raw: bytes, received: int) -> bool:
            entry, payload = read_hold(raw)
            if isinstance(entry, HoldsForgotten):
                return False
            if payload and isinstance(entry, Hold) and entry.key not in self.keys:
                event = read_event(payload, ledger.catalog)
                if isinstance(event, ActionRecorded):
                    return done.covers_report(report_of(event, received, 0, 0))
            return entry.key in self.keys

        found = []
        async for batch in ledger.log.read(Span(HOLDS, 0, await ledger.log.end(HOLDS))):
            for record in batch.records:
                with suppress(Unreadable):  # It was found among the rejects.
                    raw = record.value or b""
                    if is_theirs(raw, record.timestamp) and placeholders.split(HOLDS.topic, raw)[1]:
                        found.append(Span.at(HOLDS, record.offset))
        return found

    def ids_with_subject(self) -> list[str]:
        """Name the fields that stay, and in which some action has the subject."""
        actions = self.actions.values()
        return [n for n in _IDS if any(self.subject in (getattr(a, n) or "") for a in actions)]

    def _is_erased(self, key: Key) -> bool:
        return key in self.actions and self.actions[key].is_erased

    def _row(self, key: Key) -> OpenAction:
        action = self.actions.get(key)
        return {
            "action_id": key.action_id,
            "tool": action.tool if action else None,
            "undo_state": self.undos[key].state,
            "amount": action.amount if action else None,
            "currency": action.currency if action else None,
        }


async def _duplicates_without_subject(ledger: Ledger, keys: set[Key]) -> set[Key]:
    """A duplicate has the same args, and must still count as one afterwards."""
    theirs = (await load(database := ledger.database.maintenance, keys)).values()
    related = RelatedActions(
        (await add_duplicates(database, theirs)).values(), None, ledger.catalog
    )
    return {d.key for action in theirs for d in related.duplicates(action) if not d.subject}
