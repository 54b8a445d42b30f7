import re

import pytest

from amends.app.catalog import catalog_init
from amends.domain.errors import AmendsError
from support.samples import event

CHARGE = event("a", "charge_card", args={"cents": 4217, "cvv": "s3cr3t"}, result={"id": "pay-77"})


def test_a_draft_has_no_effect_until_it_is_uncommented(amends, catalog_file):
    catalog_file.unlink()
    amends.load(CHARGE, event("b", "get_menu"))
    amends.env["AMENDS_CATALOG"] = "new/catalog.toml"
    path = amends.folder / "new/catalog.toml"

    assert amends.run("init").stdout.endswith("Next: amends check\n")
    assert not re.search("4217|s3cr3t|pay-77", path.read_text())
    assert amends.json("status")["tools"] == 0

    path.write_text(re.sub(r"^# ", "", path.read_text(), flags=re.MULTILINE))
    amends.load(CHARGE)
    [charge] = amends.json("actions", "--tool", "charge_card")["actions"]
    assert (charge["class"], charge["external_ref"], charge["amount"]) == (3, "pay-77", "42.17")


async def init(driver, path):
    return catalog_init.write_drafts(
        path, await catalog_init.draft(driver.ledger, driver.ledger.catalog.tools)
    )


async def test_it_only_appends_and_adds_nothing_twice(ledger, catalog_file):
    catalog_file.write_bytes(before := catalog_file.read_bytes() + b"# caf\xe9, and no last line")
    await ledger.send(CHARGE, event("b", "pay"), event("c", "it's\n\\odd", **{"class": 4}))

    first = await init(ledger, catalog_file)
    once = catalog_file.read_bytes()
    second = await init(ledger, catalog_file)

    assert {d["tool"]: d["class"] for d in first["drafted"]} == {"charge_card": 3, "it's\n\\odd": 4}
    assert (second["drafted"], second["unconfirmed"]) == ([], ["charge_card", "it's\n\\odd"])
    assert catalog_file.read_bytes() == once
    assert once.startswith(before)
    assert ledger.ledger.settings.load_catalog().tools.keys() == ledger.ledger.catalog.tools.keys()


async def test_an_empty_ledger_gets_a_starter_once(ledger, tmp_path):
    path = tmp_path / "fresh.toml"

    runs = [await init(ledger, path) for _ in range(2)]

    assert [run["created"] for run in runs] == [True, False]
    assert path.read_text().count("[tools.your_charge]") == 1


async def test_a_catalog_that_appending_would_garble_is_left_alone(ledger, catalog_file):
    catalog_file.write_bytes(before := catalog_file.read_text().encode("utf-16"))
    await ledger.send(CHARGE)

    with pytest.raises(AmendsError, match="not plain UTF-8"):
        await init(ledger, catalog_file)

    assert catalog_file.read_bytes() == before
