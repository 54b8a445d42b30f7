"""Short ways to write events, actions and undos."""

from datetime import UTC, datetime, timedelta

from amends.domain.actions.action import Action, Key
from amends.domain.undo.decisions import Decision, Request

NOON = datetime(2026, 3, 2, 12, 0, tzinfo=UTC)
BY_A_PERSON = Request(id="plan", at=NOON + timedelta(hours=1), by="ana", person=True)
BY_AN_AGENT = Request(id="ask", at=NOON + timedelta(hours=1), by="desk")

CATALOG = """
[tools.search]
class = 0

[tools.reserve]
class = 2
undo = "{url}/undo"
owner = "desk"

[tools.pay]
class = 3
undo = "{url}/undo"
redact = ["args.card"]

[tools.sms]
class = 4
undo = "{url}/undo"

[tools.print_ticket]
class = 2
"""


def after(seconds):
    return NOON + timedelta(seconds=seconds)


def key(name):
    return Key("default", name)


def event(name, tool="reserve", second=0, **fields):
    """Return an action's report as an agent sends it, at `second` seconds after NOON."""
    own = {"action_id": name, "tool": tool, "ts": after(second).isoformat(), "args": {"of": name}}
    return own | {"prompt_version": "v2"} | fields


def proposed(name, tool="mail", **fields):
    return event(name, tool, type="action.proposed", **fields)


def update(name, **fields):
    return {"type": "action.updated", "action_id": name, **fields}


def request(name=None, **fields):
    return {"type": "undo.requested", "action_id": name, **fields}


def reported(name, outcome, **fields):
    return {"type": "undo.reported", "action_id": name, "outcome": outcome, **fields}


def action(name, second=0, **fields):
    """Return an `Action`, as the rules see it once its reports are merged."""
    defaults = {"tool": "reserve", "class_": 2, "reversibility": "compensable"}
    fields = {"tenant_id": "default"} | defaults | fields
    return Action.from_values(action_id=name, ts=after(second), **fields)


def undo(name, state="requested", request=BY_A_PERSON, **fields):
    """Return the first `Decision` about an action's undo."""
    asked = {"request": request, "first_asked": request and request.at, "seq": 1}
    asked["incidents"] = (request.incident,) if request and request.incident else ()
    return Decision(tenant_id="default", action_id=name, state=state, **asked | fields)


def bookings(version, began, ended=11, calls=60, fails=False, slot="19:00", **fields):
    """Return calls of one booking each, spread evenly from `began` to `ended` minutes ago."""
    now, fields = datetime.now(UTC), {"agent_id": "desk"} | fields
    name = "-".join(map(str, (version, began, *fields.values())))
    return [
        event(
            f"{name}-{n}",
            ts=(now - timedelta(minutes=began + (ended - began) * n / calls)).isoformat(),
            prompt_version=version,
            status="failed" if fails else "committed",
            args={"slot": slot},
            **fields,
        )
        for n in range(calls)
    ]
