"""Runs the file readers on bytes or text, with no ledger."""

import io

from amends.formats.files import read_items
from amends.formats.text import TextSource, open_text


def items(content, catalog=None):
    raw = content if isinstance(content, bytes) else content.encode()
    return list(read_items(TextSource(open_text(io.BufferedReader(io.BytesIO(raw)))), catalog))


def data(content, catalog=None):
    return [item.problem or item.data for item in items(content, catalog)]
