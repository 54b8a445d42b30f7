import pytest

from amends.app.erasure import erasures

CATALOG = """
[tools.stay]
class = 3
undo = "{url}/undo"
subject = "{args.guest}"
target = ["room/{args.room}", "profile/{args.name}"]
amount = "{args.deposit}"
currency = "USD"
ref = "{result.id}"

[tools.voucher]
class = 2
undo = "{url}/undo"
subject = "{args.guest}"
replay = "recorded"

[tools.letter]
class = 2
run = "{url}/run"
delay = "1h"
subject = "{args.guest}"
"""


@pytest.fixture
def catalog_file(catalog_file, provider):
    catalog_file.write_text(catalog_file.read_text() + CATALOG.replace("{url}", provider.url))
    return catalog_file


@pytest.fixture
def erase(ledger):
    async def erase(subject="g-17", tenant=None):
        count = (await erasures.erase(ledger.ledger, subject, tenant, None, "ana"))["actions"]
        return await erasures.erase(ledger.ledger, subject, tenant, count, "ana")

    return erase
