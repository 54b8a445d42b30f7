from support.samples import event
from support.stripe_stand_in import StripeStandIn

FUNCTIONS = """
print("importing")
def two(undo, client): ...
def fine(undo): raise SystemExit("it was called")
"""


def kinds(findings):
    return [(each["tool"], each["kind"]) for each in findings]


def test_every_finding_is_listed_even_when_undo_would_stop(amends, add_tool, provider):
    amends.write("mine.py", FUNCTIONS)
    amends.write("leaky.py", "import os; raise ValueError(os.environ['MY_TOKEN'])")
    amends.env["MY_TOKEN"] = "hunter2-hunter2"
    add_tool("hold", 2, 'inspect = "leaky:look"', undo="mine:two")
    add_tool("tag", 1, undo="mine:fine")
    amends.load(event("a", "mystery"))

    answer = amends.json("check", status=2)

    assert kinds(answer["problems"]) == [
        ("hold", "does_not_import"),
        ("hold", "wrong_signature"),
        ("mystery", "not_in_catalog"),
        ("sms", "no_correction"),
        ("print_ticket", "no_compensator"),
    ]
    assert answer["error"] == "tools.hold.inspect: cannot import leaky:look: ValueError: [secret]"
    assert (answer["ok"], provider.calls) == (False, [])


def test_stripe_is_checked_without_a_request(amends, add_tool, catalog_file):
    stripe = StripeStandIn()
    catalog_file.write_text(stripe.table)
    add_tool("charge", 3, 'amount_unit = "minor"', undo="stripe")
    amends.env.pop("STRIPE_API_KEY", None)
    try:
        amends.load(event("a", "charge", currency="isk"))
        answer = amends.json("check", status=3)
    finally:
        stripe.close()

    assert kinds(answer["problems"]) == [("charge", "not_set_up"), ("charge", "wrong_unit")]
    assert ("error" in answer, stripe.requests) == (False, {})


def test_notes_do_not_fail_it(amends, catalog_file):
    amends.load(event("a", "sign"))
    catalog_file.write_text("[tools.sign]\nclass = 5")

    printed = amends.run("check").stdout

    assert "note: sign: no_compensator" in printed
    assert "note: sign: unclassified" in printed
    assert printed.endswith("No problems and 2 notes in 1 tool.\n\nNext: amends drill\n")


def test_a_catalog_that_does_not_load_is_a_finding_too(amends, catalog_file):
    catalog_file.write_text("[tools.pay]\nclass = 9")

    answer = amends.json("check", status=2)

    assert (answer["ok"], kinds(answer["problems"])) == (False, [(None, "cannot_start")])
    assert "tools.pay.class" in answer["error"]
