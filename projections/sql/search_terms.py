"""SQL for the terms of the kind `value` in `action_lookups`, which find an action by its values."""

from amends.projections.clickhouse.migrations import statements_in

# The WITH clause of the view that fills the index. It has `searched_values` and `stored_terms`.
[_STORED] = (
    statement[statement.index("WITH") : statement.index("SELECT")]
    for statement in statements_in("0008_actions.sql")
    if "MATERIALIZED VIEW" in statement
)
# Two phone numbers match if their digits do, or if one's digits are the other's national number.
# Equal national numbers are not enough, because the countries may differ.
DEFINITIONS = f"""{_STORED},
(text -> cityHash64(plain(text))) AS whole_term,
(text -> if(
    is_phone(plain(text)),
    [
        cityHash64(digits(plain(text))),
        cityHash64(national(plain(text))),
        cityHash64('national', digits(plain(text)))
    ],
    [whole_term(text)]
)) AS sought_terms
"""
# The filters that these terms speed up, each with SQL for its values in `actions`.
FILTERS = {"subject": "subject", "target": "arrayJoin(targets)", "external_ref": "external_ref"}


def in_minutes_of(parameter: str) -> str:
    """Return a condition that keeps only the minutes that may have one of a parameter's values."""
    given = f"SELECT arrayJoin({{{parameter}:Array(String)}}) AS given"
    terms = f"{DEFINITIONS} SELECT whole_term(given) FROM ({given})"
    return (
        f"minute IN (SELECT minute FROM action_lookups WHERE kind = 'value' AND term IN ({terms}))"
    )
