import pytest


@pytest.fixture(autouse=True)
def tools(add_tool):
    run = 'run = "{url}/run"'
    add_tool("mail", 4, run, 'ref = "{result.id}"')
    add_tool("letter", 4, run, 'delay = "1h"')
    add_tool("fax", 4, run, "idempotent = false")
    add_tool("sue", 5, run)
    add_tool("payout", 3, run)
    add_tool("option", 2, 'hold = "10m"')
    add_tool("offer", 5, run, 'hold = "10m"')
