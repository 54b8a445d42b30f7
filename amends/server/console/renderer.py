"""Renders templates. Whatever an agent or a person wrote is escaped."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from amends.app.queries import selection_params
from amends.domain.access.people import short_name
from amends.domain.access.tokens import Right
from amends.domain.undo.decisions import CLOSED, PENDING, QUEUED
from amends.text import phrases
from amends.text.escapes import escape_unprintable

_LINK = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)
_MAX_VALUE_CHARS = 2000


def render(
    request: Request,
    template: str,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    /,
    **context: Any,
) -> HTMLResponse:
    holder = request.scope.get("holder")
    text = _templates.get_template(template).render(
        holder=holder,
        may_act=bool(holder and holder.may(Right.ACT)),
        may_administer=bool(holder and holder.may(Right.ADMINISTER)),
        csrf=request.scope.get("csrf", ""),
        path=request.scope["path"],
        **context,
    )
    return HTMLResponse(text, status, headers)


def url(path: str, *parts: Mapping[str, Any], **more: Any) -> str:
    """Build a URL. A later parameter replaces an earlier one, and a value of None removes it."""
    merged = {name: value for part in (*parts, more) for name, value in part.items()}
    pairs = selection_params.to_query({k: v for k, v in merged.items() if v is not None})
    return f"{path}?{urlencode(pairs, safe=':,', errors='backslashreplace')}" if pairs else path


def action_params(row: Mapping[str, Any]) -> dict[str, str]:
    return {"action_id": row["action_id"], "tenant_id": row["tenant_id"]}


def instant(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _escape_unprintable(value: object) -> object:
    """Escape characters that could reorder a line or cannot be encoded. Jinja escapes the HTML."""
    if type(value) is str:
        return re.sub(r"[^\n\t]+", lambda run: escape_unprintable(run[0]), value)
    return "" if value is None else value


def _format_value(value: object, max_chars: int = _MAX_VALUE_CHARS) -> str:
    text = phrases.cell_text(value)
    return text if len(text) <= max_chars else f"{text[:max_chars]}… ({len(text):,} characters)"


def _from_now(moment: datetime) -> str:
    seconds = (moment - datetime.now(UTC)).total_seconds()
    span = re.sub(r"\.\d", "", phrases.duration(abs(seconds)))
    return f"in {span}" if seconds > 0 else f"{span} ago"


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_escape_unprintable,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"url": url, "action_params": action_params, "STEPS": phrases.STEPS}
_templates.globals |= {"CLOSED": CLOSED, "PENDING": PENDING, "QUEUED": QUEUED}
_templates.tests["link"] = lambda text: bool(
    text and _LINK.fullmatch(text) and text == escape_unprintable(text)
)
_templates.filters |= {
    "short_name": short_name,
    "n": "{:,}".format,
    "many": phrases.count,
    "plural": phrases.plural,
    "money": phrases.money,
    "class_name": phrases.class_name,
    "duration": phrases.duration,
    "value": _format_value,
    "words": lambda name: (name or "").replace("_", " "),
    "instant": instant,
    "when": lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
    "from_now": _from_now,
    "pairs": selection_params.to_query,
}
