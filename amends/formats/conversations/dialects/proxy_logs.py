"""A log's line that has a whole request, in any dialect, beside its `response`."""

from amends.formats.conversations.dialects.dialect import Dialect, has_history, member
from amends.formats.conversations.steps import Json

REQUESTS = ("request", "proxy_server_request")  # The second is in LiteLLM's spend logs.


def _record(record: Json) -> Json | None:
    request = member(record, *REQUESTS)
    is_request = any(map(request.get, ("messages", "contents"))) or {"model", "input"} <= {*request}
    if has_history(record) or not is_request:
        return None
    return {name: value for name, value in request.items() if not record.get(name)}


DIALECT = Dialect("proxy logs", _record)
