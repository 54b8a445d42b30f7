import pytest

from amends.domain.catalog.model import Catalog
from support.reading import data, items

CATALOG = Catalog.parse('[tools.pay]\nclass = 3\namount = "{args.amount}"')


@pytest.mark.parametrize("title", ["", "[Export] of today\n", "{draft}\n"])
def test_a_table_is_not_taken_for_json(title):
    assert data(title + 'action_id,note\na,"x\n{y}\nz"\n') == [
        {"action_id": "a", "note": "x\n{y}\nz"}
    ]


def test_json_that_lists_columns_is_not_taken_for_a_table():
    assert data('cut\n{"action_id": "a", "of": ["x", "action_id", "y"]}')[1]["action_id"] == "a"


@pytest.mark.parametrize("column", ["amount", "args.amount"])
@pytest.mark.parametrize(
    ("separator", "cell", "read"),
    [
        (";", "1.234", None), ("\t", "1.234", None), ("\t", "1,234", None), (",", '"84,50"', None),
        ("\t", "84,50", "84.50"), ("\t", "84.50", "84.50"), ("\t", "1.5", "1.5"),
        (",", "1.234", "1.234"), (",", '"1,234.50"', "1234.50"),
    ],
)  # fmt: skip
def test_one_rule_reads_every_column_that_gives_an_amount(column, separator, cell, read):
    text = f"action_id {column} tool\na {cell} pay".replace(" ", separator)

    [item] = items(text, CATALOG)

    assert (item.data and str(item.data.get("args", item.data)["amount"])) == read


@pytest.mark.parametrize(
    "text",
    [
        'action_id,tool\na,pay\n\ufeff"Action ID",tool\nb,sms\n',
        "action_id,tool\na,pay\ntool,action_id\nsms,b\n",
        "| action_id | tool |\n|---|:-:|\n| a | pay |\n| b | sms |\n",
    ],
)
def test_a_repeated_header_and_a_rule_are_not_actions(text):
    assert data(text) == [{"action_id": "a", "tool": "pay"}, {"action_id": "b", "tool": "sms"}]


@pytest.mark.parametrize(
    ("first", "blank", "last"), [("action_id,n", " ,", "  a,1"), ("{}", " ", '{"action_id": "a"}')]
)
def test_a_run_of_blank_lines_is_counted_in_the_next_place(first, blank, last):
    *_, item = items(f"{first}\n" + f"{blank}\n" * 100_000 + last)

    assert (item.place, item.data["action_id"]) == ("line 100002", "a")
