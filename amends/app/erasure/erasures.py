"""Erases a person: restates their reports, erases their records, and then purges each store."""

import asyncio
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from amends.app.arguments import checked_name
from amends.app.erasure import purges
from amends.app.erasure.findings import Findings, OpenAction, find_tenant
from amends.app.undo.confirmation import check_count
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.erasure.entries import Erasure, Person, Receipt, Unreached
from amends.domain.erasure.pseudonyms import pseudonym
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import AmendsError, Misuse, quoted
from amends.domain.values.times import EPOCH
from amends.text.phrases import count

_NAMED = 5


class ErasureAnswer(TypedDict):
    dry_run: bool
    tenant_id: str
    subject: str  # The pseudonym, which their actions have from then on.
    actions: int
    rejects: int
    under_way: list[OpenAction]  # These stop the erasure.
    no_longer_undoable: list[OpenAction]
    mentioned_in: list[str]  # Actions that are not erased, since they lack the subject.
    receipt: dict[str, Any] | None


class Receipts(TypedDict):
    erasures: list[dict[str, Any]]
    unfinished: list[dict[str, str]]
    repeated: int


async def erase(
    ledger: Ledger, subject: str, tenant: str | None, expect: int | None, by: str
) -> ErasureAnswer:
    """Without `expect` this is a dry run. Running it again finishes an erasure that was cut off."""
    if not subject.strip():
        raise Misuse("--subject is empty.")
    checked_name(by, "--by")
    await ledger.pipeline.catch_up()
    tenant = tenant or await find_tenant(ledger.database.maintenance, pseudonym(subject))
    person = Person(tenant_id=tenant, subject=pseudonym(subject), at=datetime.now(UTC))
    found = await Findings.of(ledger, person, subject)
    answer = ErasureAnswer(
        dry_run=expect is None,
        tenant_id=tenant,
        subject=person.subject,
        actions=found.count,
        rejects=len(found.rejects),
        under_way=found.under_way,
        no_longer_undoable=found.still_open,
        mentioned_in=found.mentioned_in,
        receipt=None,
    )
    if expect is None:
        return answer
    if ids := [action["action_id"] for action in found.under_way]:
        raise AmendsError(
            f"An undo, a review or a proposal is under way for {count(len(ids), 'action')} of "
            f"theirs, and needs the data: {', '.join(map(quoted, ids[:_NAMED]))}. Nothing was "
            "erased. Let it finish, or close it with `amends review` or `amends keep`."
        )
    check_count(expect, found.count, "theirs")
    answer["receipt"] = (await _erase(ledger, person, found, by)).model_dump(mode="json")
    return answer


async def list_receipts(ledger: Ledger, to_repeat: Sequence[Receipt] = ()) -> Receipts:
    """First repeat those erasures that a restored ledger lacks.

    What it has as under way had ended before the erasure, so that stops nothing.
    """
    erased, repeated = await ledger.pipeline.writer.erasures.follow(), 0
    for receipt in to_repeat:
        person = receipt.person
        if person.key in erased.unfinished or erased.people.get(person.key, EPOCH) < person.at:
            await ledger.pipeline.catch_up()
            await _erase(ledger, person, await Findings.of(ledger, person), receipt.by)
            repeated += 1
    return {
        "erasures": [receipt.model_dump(mode="json") for receipt in erased.receipts.values()],
        "unfinished": [{"tenant_id": t, "subject": s} for t, s in sorted(erased.unfinished)],
        "repeated": repeated,
    }


def read_receipts(raw: bytes) -> list[Receipt]:
    try:
        return TypeAdapter(list[Receipt]).validate_python(json.loads(raw)["erasures"])
    except (ValueError, LookupError, TypeError):
        raise Misuse("--repeat needs a file with the answer of `amends erasures --json`.") from None


async def _erase(ledger: Ledger, person: Person, first: Findings, by: str) -> Receipt:
    erasures = ledger.pipeline.writer.erasures

    async def record(entry: Erasure) -> None:
        await erasures.append(entry.replace(person=person))
        # After this, every projector erases what arrives about the person.
        await asyncio.sleep(bounds.ERASURES_CACHE_SECONDS)
        await ledger.pipeline.catch_up()

    await record(first.erasure(erasures.erased))
    while True:  # More may have arrived meanwhile.
        found = await Findings.of(ledger, person, first.subject)
        if not (entry := found.erasure(erasures.erased)).spans:
            break
        await record(entry)
    if holds := await found.holds(ledger, erasures.erased):
        await record(Erasure(records=holds))

    records = SpanSet([*erasures.erased.records_of[person.key], *found.records])
    checked, unreached = await purges.purge(ledger, found.keys, records)
    receipt = Receipt(
        person=person,
        by=by,
        actions=first.count,
        rejects=len(first.rejects),
        records=sum(span.end - span.start for span in records),
        checked=checked,
        unreached=[*_left_in_ledger(found), *unreached],
    )
    await erasures.append(receipt)
    await ledger.pipeline.catch_up()
    return receipt


def _left_in_ledger(found: Findings) -> list[Unreached]:
    texts = []
    if found.mentioned_in:
        texts.append(
            f"{count(len(found.mentioned_in), 'action')} with another subject or none, which may "
            "be about them. Give those the subject with an `action.updated`, and erase again"
        )
    if found.shared_plans:
        plans = count(found.shared_plans, "plan")
        texts.append(f"The note and the filters of {plans} that covered other people too")
    if fields := found.ids_with_subject():
        texts.append(f"The subject as a part of their actions' {', '.join(fields)}")
    return [Unreached(what=text) for text in texts]
