import pytest

from amends.app.ingest import body_reader
from amends.formats.spans.trees import RecentSpans


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(body_reader, "_spans", RecentSpans())
