"""How typed filters are matched to freezes and limits, and how a spelling is suggested."""

from datetime import UTC, datetime

import pytest

from amends.app.gate import filter_matches
from amends.domain.access.tokens import ADMIN, Keyring, TokenCreated, TokenHolder
from amends.domain.actions import suggestions
from amends.domain.errors import Forbidden, Misuse
from amends.domain.gate.controls import WriteFilter
from amends.domain.undo.decisions import Origin

ACME = TokenHolder(name="ana", role="operator", tenants=("acme",))
PADDED = TokenHolder(name="ben", role="operator", tenants=("acme ",))


def version(name, tenant=None):
    return WriteFilter(prompt_version=name, tenant_id=tenant)


@pytest.mark.parametrize("typed", ["p412", "P-412", " p-412\n", "p_412", "p-4122", "p-412, x"])
def test_the_nearest_value_is_found(typed):
    assert suggestions.nearest(typed, ["p-411", "p-412", "p-9", "baseline"]) == "p-412"


@pytest.mark.parametrize("known", [[], ["p-412"]])
def test_nothing_is_suggested_if_nothing_is_alike(known):
    assert suggestions.nearest("winter", known) is None


def test_every_filter_of_a_rule_is_trimmed():
    typed = WriteFilter(
        agent_id=" desk", tool="pay\t", prompt_version="p 1\u00a0", tenant_id="acme "
    )
    meant = WriteFilter(agent_id="desk", tool="pay", prompt_version="p 1", tenant_id="acme")

    assert [filter_matches.resolve_for_setting(typed, who, Keyring()) for who in (ADMIN, ACME)] == [
        [meant]
    ] * 2


@pytest.mark.parametrize("name", list(WriteFilter.model_fields))
def test_a_filter_of_only_spaces_is_refused_since_it_would_match_more(name):
    with pytest.raises(Misuse, match=f"{name}: has only spaces"):
        filter_matches.resolve_for_setting(WriteFilter(**{name: " "}), ADMIN, Keyring())


def test_a_tenant_that_a_token_names_keeps_its_spaces():
    keyring, padded = Keyring(), WriteFilter(tenant_id="acme ")
    keyring.apply(TokenCreated(holder=PADDED, sha256="x", at=datetime.now(UTC), by="admin"))

    assert [
        filter_matches.resolve_for_setting(padded, who, keyring) for who in (ADMIN, PADDED)
    ] == [[padded]] * 2
    assert filter_matches.resolve_for_setting(padded, ACME, keyring) == [
        WriteFilter(tenant_id="acme")
    ]


def test_spaces_around_a_writes_values_do_not_get_it_past_a_rule_but_a_tenant_is_exact():
    rule = WriteFilter(agent_id="desk", tool="pay", prompt_version="p-412", tenant_id="acme")

    assert rule.covers(Origin(" desk", "pay ", "p-412\n", "acme"))
    assert not rule.covers(Origin("desk", "pay", "p-412", "acme "))
    assert not rule.covers(Origin("desk", "pay", None, "acme"))


@pytest.mark.parametrize(
    ("in_force", "typed", "lifted"),
    [
        (["p-412 "], "p-412 ", ["p-412 "]),
        (["p-412 ", " p-412"], "p-412", ["p-412 ", " p-412"]),
        (["p-412"], "p-412 ", ["p-412"]),
        (["p-412", "p-412 "], "p-412 ", ["p-412 "]),
        (["p-412", "p-412 "], "p-412", ["p-412"]),
        ([" "], " ", [" "]),
        (["p-412"], " ", []),
        (["p-412"], "P-412", []),
    ],
)
def test_a_freeze_that_was_stored_with_spaces_can_be_lifted_and_no_other_is(
    in_force, typed, lifted
):
    meant, unknown = filter_matches.resolve_for_lifting(
        [version(typed)], [*map(version, in_force), WriteFilter()], ADMIN
    )

    assert (meant, unknown) == (list(map(version, lifted)), [] if lifted else [version(typed)])


def test_a_token_with_tenants_lifts_and_sees_only_its_own_freezes():
    others = [version("p-412"), version("p-412", "acme "), version("p-412", "acne")]

    meant, unknown = filter_matches.resolve_for_lifting([version("p-412", " acme")], others, ACME)

    assert (meant, "nearest" in filter_matches.explain_missing(unknown, others, ACME)) == (
        [],
        False,
    )
    with pytest.raises(Forbidden):
        filter_matches.resolve_for_lifting([version("p-412", "acne")], others, ACME)
