"""A person's rights and name."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.app.arguments import checked_name
from amends.domain.access.people import GroupRights, Person, person_key, recorded_name
from amends.domain.access.tokens import Right
from support.samples import NOON

ISSUER = "https://id.example.com"
MARK = f"(sso {person_key(ISSUER, 'u1')})"
RIGHTS = {
    "staff": GroupRights(role="viewer"),
    "a-viewers": GroupRights(role="viewer", tenants=("a",)),
    "a-desk": GroupRights(role="operator", tenants=("a",)),
    "b-desk": GroupRights(role="operator", tenants=("b",)),
    "desk": GroupRights(role="operator"),
    "c-admins": GroupRights(role="admin", tenants=("c",)),
}


def holder(*groups):
    return Person(issuer=ISSUER, name="Ana", groups=groups, until=NOON).holder(RIGHTS)


def test_groups_together_allow_nothing_that_none_allows_alone():
    def allowed(*groups):
        who = holder(*groups)
        return {(r, t) for r in Right for t in "abcd" if who.may(r) and who.may_access(t)}

    for size in range(2, len(RIGHTS) + 1):
        for groups in combinations(RIGHTS, size):
            assert allowed(*groups) <= set().union(*map(allowed, groups)), groups


@pytest.mark.parametrize(
    ("groups", "role", "tenants"),
    [
        ("a-desk b-desk unknown", "operator", ("a", "b")),
        ("a-desk desk", "operator", ()),
        ("staff a-desk", "operator", ("a",)),
        ("desk c-admins", "admin", ("c",)),
    ],
)
def test_the_highest_role_counts_in_the_tenants_of_its_groups(groups, role, tenants):
    who = holder(*groups.split())

    assert (who.role, who.tenants) == (role, tenants)


@pytest.mark.parametrize(
    ("claims", "shown"),
    [
        ({"name": "Ana", "email": "a@example.com"}, "Ana <a@example.com>"),
        ({"email": "a@example.com"}, "<a@example.com>"),
        ({"preferred_username": "ana", "email": "b@example.com", "email_verified": False}, "ana"),
        ({"name": "Ben <b@example.com> (sso 1)\n\u202e"}, "Ben b@example.com sso 1"),
        ({"name": ["Ana"]}, "u1"),
        ({"name": "A" * 200, "email": "a@example.com"}, "A" * 64 + "… <a@example.com>"),
    ],
)
def test_a_name_is_readable_and_ends_with_the_key(claims, shown):
    assert recorded_name(ISSUER, {"sub": "u1"} | claims) == f"{shown} {MARK}"


@given(st.text(max_size=20), st.text(max_size=20), st.integers(0, 9), st.integers(0, 9))
def test_any_name_can_be_recorded(name, email, names, emails):
    recorded = recorded_name(ISSUER, {"sub": "u1", "name": name * names, "email": email * emails})

    assert checked_name(recorded, "by").endswith(MARK)
    assert recorded.count("(") == 1


def test_the_key_depends_on_both_the_issuer_and_the_subject():
    assert len({person_key(issuer, sub) for issuer in (ISSUER, "other") for sub in "12"}) == 4
