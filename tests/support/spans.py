"""Short ways to write spans, and to read them as a file or as requests."""

import json

from amends.app.ingest import body_reader
from amends.domain.access.tokens import ADMIN
from amends.formats.bodies import RequestBody
from support.reading import data

TRACE = "ab" * 16


def pairs(values):
    return [
        {"key": key, "value": value if isinstance(value, dict) else {"stringValue": value}}
        for key, value in values.items()
    ]


def span(number, values, parent=None, **fields):
    ids = {"traceId": TRACE, "spanId": f"{number:016x}"}
    return ids | {"parentSpanId": f"{parent or 0:016x}", "attributes": pairs(values)} | fields


def tool(number=1, values=(), **fields):
    own = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "pay"}
    return span(number, own | dict(values), **fields)


def event(name, values):
    return {"name": name, "attributes": pairs(values)}


def export(*spans, resource=()):
    batch = {"resource": {"attributes": pairs(dict(resource))}, "scopeSpans": [{"spans": spans}]}
    return json.loads(json.dumps({"resourceSpans": [batch]}))


def read(*spans, resource=(), catalog=None):
    """Return each action or problem that a file of these spans gives."""
    return data(json.dumps(export(*spans, resource=resource)), catalog)


def post(*spans, resource=(), sender=ADMIN):
    """Return the events and the problems that the server makes of one request."""
    body = json.dumps(export(*spans, resource=resource)).encode()
    batch, refusals = body_reader.read(sender, RequestBody(body, "application/json", {}), True)
    return [*map(json.loads, batch.events), *(refusal["reason"] for refusal in refusals)]


def pick(rows, *names):
    return [row if isinstance(row, str) else tuple(map(row.get, names)) for row in rows]
