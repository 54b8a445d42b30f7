"""A customer is found by whatever they give, and nobody else is."""

from amends.app.queries import search
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from support.samples import event, update

NOTE = "Say \"hi\"\\\n to Ana.O'Neil@Example.com, about BK-62's table, or ring (415) 555-0199."
PEOPLE = [
    event("Book-1", call_id="Call-1", external_ref="bk-62", subject="Zoë Straße"),
    event("move", args={"booking_id": "bk-62", "rooms": [{"n": 417}, {"beds": [-2.5, None]}]}),
    event("near", external_ref="bk-620", args={"bk-62": "bk-62-1 is late", "odd": "\ud800"}),
    event("note", args={"text": NOTE, "cut": "\ud800", "city": " İZMİR"}),
    event("order", target=["order/#W123", "card/A"]),
    event("seat", result={"id": 7, "text": "Booked. Quote XK4P9."}),
    event("list", "search", result=["XK4P9"]),
    event("us", args={"to": "whatsapp:+12025550162"}),
    event("us bare", args={"to": 12025550162}),
    event("not us", args={"to": "+44 20 2555 0162"}),
    event("uk", args={"to": "+447700900123"}),
    event("uk local", call_id="local", subject="\u202a07700\xa0900123\u202c"),
]
FOUND = {
    " book-1 ": {"Book-1": "action_id"},
    "CALL-1": {"Book-1": "call_id"},
    "ZOE\u0308 STRASSE": {"Book-1": "subject"},
    "izmir": {"note": "args.city"},
    "BK-62": {"Book-1": "external_ref", "move": "args.booking_id", "note": "args.text"},
    "417": {"move": "args.rooms.0.n"},
    "-2.5": {"move": "args.rooms.1.beds.0"},
    NOTE: {"note": "args.text"},
    "ana.o'neil@example.com": {"note": "args.text"},
    "+1 415 555 0199": {"note": "args.text"},
    "xk4p9": {"seat": "result.text"},
    "w123": {"order": "target"},
    "a": {"order": "target"},
    "Order/W123": {"order": "target"},
    "+1 (202) 555\u20110162": {"us": "args.to", "us bare": "args.to"},
    "(202) 555-0162": {"us": "args.to", "us bare": "args.to", "not us": "args.to"},
    "07700 900123": {"uk": "args.to", "uk local": "subject"},
    "0044 (0)7700 900123": {"uk": "args.to", "uk local": "subject"},
    **{
        text: {}
        for text in ("bk-6", "62", "booking_id", "null", "neil@example.com", "%' {x:String}")
    },
}


def ids(answer):
    return [row["action_id"] for row in answer["actions"]]


async def test_each_way_of_giving_a_value_finds_its_actions_and_names_the_field(either_database):
    await either_database.settle(*PEOPLE)

    answers = {text: await search.find(either_database.ledger, text) for text in FOUND}

    assert {
        text: {row["action_id"]: row["matched"][0]["field"] for row in answer["actions"]}
        for text, answer in answers.items()
    } == FOUND


async def test_pages_are_newest_first_and_say_when_older_matches_are_left_out(ledger, monkeypatch):
    monkeypatch.setattr(bounds, "FOUND_ACTIONS", 5)
    await ledger.settle(*(event(f"a{n}", second=20 * n, args={"vip": True}) for n in range(6)))
    await ledger.settle(event("theirs", second=-1, tenant_id="north", args={"vip": True}))
    confined = ledger.ledger.for_requester(
        TokenHolder(name="ana", role="viewer", tenants=["north"])
    )

    first = await search.find(ledger.ledger, "true", limit=2)
    rest = await search.find(ledger.ledger, "true", offset=first["next"])
    own = await search.find(confined, "true")

    assert (ids(first), ids(rest)) == (["a5", "a4"], ["a3", "a2", "a1"])
    assert (rest["total"], rest["next"], rest["is_cut_short"]) == (5, None, True)
    assert (ids(own), own["total"], own["is_cut_short"]) == (["theirs"], 1, False)
    assert (await search.find(confined, "true", "default"))["total"] == 0


async def test_an_action_is_found_once_and_only_by_what_it_has_today(ledger):
    await ledger.settle(
        event("moved", second=600, subject="ana"), event("renamed", call_id="other", subject="ana")
    )
    await ledger.settle(event("moved", subject="ana"), update("renamed", subject="ben"))

    answer = await search.find(ledger.ledger, "ana")

    assert (ids(answer), answer["total"]) == (["moved"], 1)
    assert [row["action_id"] for row in await ledger.actions(subject=["ana"])] == ["moved"]
