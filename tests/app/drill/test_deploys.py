import re
from collections import Counter

from amends.app.drill.deploys import BAD_VERSION, DRILL, GOOD_VERSION, Deploy
from amends.domain.catalog.model import Catalog
from amends.domain.events.parser import read_event
from amends.domain.values import exact_json
from support.samples import NOON

CATALOG = Catalog.parse("""
[tools.charge]
class = 3
ref = "{result.payments.1.id}"
target = "payment/{external_ref}"
amount = "{args.cents}"
amount_unit = "minor"
currency = "{args.currency}"
undo = "a:b"

[tools.set_banner]
class = 1
ref = "{tool}"
target = "site/banner"

[tools.reorder]
class = 1
target = ["order/{args.order}", "site/stock"]

[tools.text]
class = 4
target = "phone/{args.number}"
recipient = "{args.number}"
correction = "Ignore {args.subject} of {ts}, {inverse.params.name}."

[tools.knotted]
class = 2
ref = "{args}"
target = "{args.a.b}/{result.0}/{result.x}/{status.x}"
""")


def deploy(seed=1, run="a", bad=40):
    return Deploy(CATALOG, seed, run, NOON).actions(list(CATALOG.tools), bad, 8)


def read(tool=None):
    events = (read_event(exact_json.dumps(event), CATALOG) for event in deploy())
    return [event for event in events if tool in (None, event.tool)]


def test_a_seed_makes_the_same_deploy_with_new_keys_on_each_run():
    first, second = deploy(run="a"), deploy(run="b")

    keys = [event.pop("idempotency_key") for event in first + second]

    assert first == second
    assert len(set(keys)) == len(keys)
    assert [e["tool"] for e in deploy(seed=2)] != [e["tool"] for e in first]
    assert Counter(event["prompt_version"] for event in first) == {BAD_VERSION: 40, GOOD_VERSION: 8}


def test_no_ref_or_target_can_be_a_real_one_or_is_shared():
    for field in ("action_id", "external_ref", "target"):
        values = [getattr(event, field) for event in read()]
        assert all(DRILL in value for value in values)
        assert len(set(values)) == len(values)


def test_amounts_are_small_and_come_through_the_templates():
    for charge in read("charge"):
        assert (charge.amount * 100, charge.currency) == (charge.args["cents"], "USD")
        assert 1 <= charge.amount <= 50
        assert charge.external_ref == charge.result["payments"][1]["id"]


def test_messages_go_to_reserved_numbers_and_their_corrections_have_no_gap():
    for text in read("text"):
        assert re.fullmatch(r"\+120255501\d\d", text.args["number"])
        assert CATALOG.tools["text"].correction.fill(vars(text))


def test_the_smallest_deploy_still_reaches_a_compensator():
    assert [e["tool"] for e in deploy(bad=1) if e["prompt_version"] == BAD_VERSION] == ["charge"]
