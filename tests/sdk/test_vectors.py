"""The cases in `vectors.json`, which the TypeScript SDK's tests read too."""

import json
from contextlib import ExitStack
from pathlib import Path

import pytest

from amends.domain.catalog.model import Catalog
from amends.domain.gate.controls import WriteFilter
from amends.domain.privacy.redaction import redacted
from amends.domain.undo.decisions import Origin

VECTORS = json.loads((Path(__file__).parent / "vectors.json").read_text())


@pytest.fixture
def catalog_file(tmp_path):
    entries = [f"{key} = {json.dumps(value)}" for key, value in VECTORS["tools"]["verify"].items()]
    (path := tmp_path / "amends.toml").write_text("\n".join(["[tools.verify]", *entries]))
    return path


@pytest.mark.parametrize("case", VECTORS["ids"], ids=lambda case: case["name"])
def test_a_step_gets_the_same_ids_in_every_sdk(open_sdk, case):
    sdk = open_sdk({"AMENDS_ID_SECRET": case.get("id_secret", "")}, tenant_id=case["tenant_id"])

    with ExitStack() as stack:
        for step in case["steps"]:
            call = stack.enter_context(sdk.call(case["call_id"], step=step))
        ids = [sdk.action(case["tool"], case["args"]).action_id for _ in range(2)]

    assert (ids, call.history.turn_id) == (case["action_ids"], case["turn_id"])


def test_a_result_decides_the_status(sdk, latest):
    for case in VECTORS["results"]:
        with sdk.action("answer") as action:
            action.result = case["result"]

    assert [event["status"] for event in latest()] == [c["status"] for c in VECTORS["results"]]


@pytest.mark.parametrize("case", VECTORS["secrets"])
def test_a_secret_is_found(case):
    tool = Catalog.model_validate({"tools": VECTORS["tools"]}).tool(case["tool"])

    given, stored = json.dumps(case["args"]), json.dumps(redacted({"args": case["args"]}, tool))

    assert all(secret in given and secret not in stored for secret in case["secrets"])


@pytest.mark.parametrize("case", VECTORS["freezes"])
def test_a_freeze_matches_a_write(case):
    origin = Origin(**dict.fromkeys(Origin._fields) | case["write"])

    assert WriteFilter(**case["match"]).covers(origin) == case["is_frozen"]
