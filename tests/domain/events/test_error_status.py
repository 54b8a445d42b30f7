"""A row with the status `error` had an error. That does not prove that nothing changed."""

import pytest

from amends.domain.catalog.model import Catalog
from amends.domain.events.parser import normalise


@pytest.mark.parametrize(
    ("cause", "status"),
    [
        ({}, "failed"),
        ({"result": "declined"}, "failed"),
        ({"result": "Error: timed out"}, "started"),
        ({"result": '{"status": 503}'}, "started"),
        ({"error": "ReadTimeout"}, "started"),
    ],
)
def test_the_cause_decides(cause, status):
    row = {"action_id": "a", "tool": "pay", "status": "error", **cause}

    assert normalise(row, Catalog()).status == status
