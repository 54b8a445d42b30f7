"""An update without `tool` or `tenant_id` is applied and redacted, or else it is a reject."""

import json

import pytest

from amends.app.queries.many_actions import list_rejects
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.parser import normalise
from support.samples import event, update

CATALOG = Catalog.parse("""
    [tools.charge]
    class = 3
    ref = "{result.id}"
    currency = "USD"

    [tools.enrol]
    class = 2
    redact = ["args.passport", "new_state.born", "badge"]
""")


@pytest.mark.parametrize(
    ("fields", "concern"),
    [
        ({"result": {"id": "ch_1"}}, "'charge' takes external_ref from it"),
        ({"result": '{"id": "ch_1"}'}, "'charge' takes external_ref from it"),
        ({"new_state": {"born": "1990"}}, "'enrol' redacts a part of it"),
        ({"result": {"passport": "X1234567"}}, "'enrol' redacts a part of it"),
        ({"badge": 7}, "'enrol' redacts a part of it"),
    ],
)
def test_an_update_without_tool_is_rejected_if_some_tool_would_read_or_redact_it(fields, concern):
    with pytest.raises(Unreadable, match=f"tool: is required in this update.*{concern}"):
        normalise(update("a", **fields), CATALOG)


@pytest.mark.parametrize(
    "fields",
    [
        {"status": "committed"},
        {"new_state": {"slot": "19:00"}, "result": {"note": "moved"}},
        {"result": {"id": "ch_1"}, "external_ref": "ch_1"},
    ],
)
def test_any_other_update_without_tool_is_applied_and_redacted(fields):
    read = normalise(update("a", password="hunter2", **fields), CATALOG)

    assert {name: getattr(read, name) for name in fields} == fields
    assert read.model_extra == {"password": "[redacted]"}


async def test_an_update_that_misses_its_tenant_is_a_reject_in_either_order(either_database):
    ledger = either_database
    changes = {
        "status": "failed",
        "result": {"n": 1.5},
        "observed_by": ["ana"],
        "note": "it's late",
    }
    await ledger.settle(
        update("early", **changes),
        *(event(name, tenant_id="acme") for name in ("early", "late", "both")),
        event("both"),
        *(update(name, status="failed") for name in ("late", "both", "yet-to-come")),
    )

    page = await list_rejects(ledger.ledger)

    events = sorted((json.loads(each["raw"]) for each in page["rejects"]), key=len)
    assert events == [update("late", status="failed", observed_by=[]), update("early", **changes)]
    assert {each["reason"].partition(":")[0] for each in page["rejects"]} == {"tenant_id"}
    assert page["total"] == 2
