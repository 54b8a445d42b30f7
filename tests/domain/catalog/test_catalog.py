from datetime import UTC, datetime, timedelta

import pytest

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse


def tool(*lines):
    return Catalog.parse("\n".join(["[tools.pay]", *lines])).tool("pay")


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ('udno = "a:b"', "udno"),
        ('undo = "refund"', "undo"),
        ('undo = "ftp://host/x"', "undo"),
        ('undo = "http://host:port/x"', "undo"),
        ('window = "soon"', "window"),
        ("window = 30", "window"),
        ('timeout = "0s"', "timeout"),
        ('rate = "fast"', "rate"),
        ('ref = "{result.id"', "ref"),
        ('ref = "{reslt.id}"', "ref"),
        ('idempotent = "no"', "idempotent"),
        ('redact = "args.card"', "redact"),
        ('redact = ["amount"]', "redact"),
        ('redact = ["args.card"]\ntarget = "card/{args.card.last}"', "target"),
    ],
)
def test_a_mistake_names_the_tool_and_the_key(line, key):
    with pytest.raises(Misuse, match=rf"tools\.pay.*{key}"):
        tool("class = 3", line)


def test_a_tool_needs_a_class():
    with pytest.raises(Misuse, match=r"tools\.pay\.class: is required"):
        tool()


def test_broken_toml_names_the_line():
    with pytest.raises(Misuse, match="line 2"):
        tool("class = three")


def test_durations_and_rates_are_read():
    pay = tool("class = 3", 'timeout = "1.5m"', 'rate = "120/m"')

    assert (pay.timeout, pay.rate) == (timedelta(seconds=90), 2)


def test_business_days_pass_over_the_weekend():
    friday = datetime(2026, 3, 6, 9, tzinfo=UTC)

    due = tool("class = 3", 'deadline = "2 business days"').deadline.after(friday)

    assert due == datetime(2026, 3, 10, 9, tzinfo=UTC)


def test_twilio_is_never_taken_for_idempotent():
    assert not tool("class = 4", 'undo = "twilio"').idempotent
