import json

import pytest

from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import (
    WITHHELD,
    catalog_in_force,
    is_from_file,
    read_shared,
    shared_text,
)
from amends.domain.errors import Misuse

TEXT = """
[gate]
require_undo = true
[stripe]
key_env = "SHOP_STRIPE"
api_base = "https://proxy.internal"
[tools.charge]
class = 3
undo = "stripe"
approval = true
amount = "{args.amount}"
redact = ["args.pin"]
[tools.book]
class = 2
undo = "https://shop.internal/undo?key=hunter2"
inspect = "shop.bookings:look"
run = "shop.bookings:book"
recheck = "1d"
hold = "2h"
"""
CATALOG = Catalog.parse(TEXT)


def test_the_rules_are_shared():
    shared = read_shared(shared_text(CATALOG))
    charge, book = shared.tools["charge"], shared.tools["book"]
    assert shared.gate.require_undo
    assert (charge.class_, charge.approval, charge.redact) == (3, True, (("args", "pin"),))
    assert charge.amount.fill({"args": {"amount": 40}}) == "40"
    assert (charge.undo, charge.recheck) == ("stripe", CATALOG.tools["charge"].recheck)
    assert book.has_compensator
    assert book.hold == CATALOG.tools["book"].hold
    assert book.addresses == dict.fromkeys(["undo", "inspect", "run"], WITHHELD)
    assert shared_text(shared) == shared_text(CATALOG)


@pytest.mark.parametrize("private", ["internal", "hunter2", "shop.bookings", "SHOP_STRIPE"])
def test_no_address_or_account_is_shared(private):
    assert private not in shared_text(CATALOG)


def test_a_forged_record_names_no_code_and_no_host():
    shared = read_shared(json.dumps(CATALOG.entries))
    assert set(shared.tools["book"].addresses.values()) == {WITHHELD}
    assert shared.stripe == Catalog().stripe


@pytest.mark.parametrize(
    "text", ["", "[]", '{"tools":3}', '{"tools":{"a":1}}', '{"tools":{"a":{"class":3,"new":1}}}']
)
def test_a_record_that_cannot_be_read_whole_is_refused(text):
    with pytest.raises(Misuse, match="AMENDS_CATALOG"):
        read_shared(text)


def test_a_file_comes_before_the_record_unless_it_has_no_entries():
    empty, recorded = Catalog.parse("[tools]"), shared_text(CATALOG)
    assert catalog_in_force(empty, recorded) is empty
    assert catalog_in_force(Catalog(), None).tools == {}
    adopted = catalog_in_force(Catalog.parse("# Only drafts."), recorded)
    assert adopted.tools["charge"].approval
    assert not is_from_file(adopted)
    assert catalog_in_force(adopted, shared_text(empty)).tools == {}
