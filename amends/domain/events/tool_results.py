"""Derives an action's status from its tool's result, for every source of events.

A `failed` action has nothing to undo, so marking a real effect as `failed` hides it. The status is
therefore `failed` only for a certain error. A possible error, or an error that may have come after
the effect, gives `started`.
"""

import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Tool
from amends.domain.events.ambiguous_errors import as_words, is_ambiguous
from amends.domain.values import exact_json, json_size

ResultStatus = Literal["committed", "failed", "started"]

# The start of a text shows whether it is an error. These patterns are tried in this order.
# The fixed texts of the OpenAI Agents SDK, pydantic-ai, the Vercel AI SDK and Pipecat.
_NEVER_RAN = re.compile(
    r"""( Tool\ execution\ was\ not\ approved | Tool\ '[^'\n]{1,200}'\ not\ found
        | Multiple\ handoffs\ detected,\ ignoring\ this\ one
        | The\ tool\ call\ was\ denied | Tool\ (call\ )?execution\ denied
        | (Tool\ not\ executed|Output\ tool\ not\ used)
          \ -\ a\ final\ result\ was\ already\ processed
        | The\ function\ `[^`\n]{1,200}`\ is\ not\ currently\ available
        )\.\Z
    """,
    re.VERBOSE,
)
_ABOUT_ERRORS = re.compile(
    r"""(?!(?-i:ERROR_))error[-_][a-z]
      | errors?\W*(none|null|nil|false|0|no\ errors?)\W*$
      | error[ _](?!rate[ _-]limit)
        (report|log|rate|count|budget|page|monitor|threshold|summary|ticket|alert|free)s?\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_PLAIN_ERROR = re.compile(
    r"""traceback\ \(most\ recent\ call\ last\)
      | (an?\ )?((unexpected|unknown|internal|server|tool|mcp|api|http|fatal)\ ){0,2}
        (error|exception)
        ( \s*($|[:!.,(\[\]>\n\u2013\u2014-])
        | \ (has\ )?(occurred|while|when|during|in|from|code)\b
        | \ -?\d{3,5}\s*($|[:(-])
        | \ (?!(handl|logg|track|report|monitor)ing\b)\w+ing\b
        | \ [^\n]{0,200}?(:|\b(not|cannot|invalid|declined|denied|failed|forbidden|bad|exceeded)\b)
        )
      | (?-i:[\w.]{1,200}(Error|Exception))\s*($|[:(])
      | (tool\ (call\ |execution\ )?failed|failed\ to)\b
      | http(/[\d.]+)?\W{1,3}[45]\d\d\s*($|[:(-])
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A success that begins like an error, such as "Exception granted: 40 USD refunded".
_MAY_BE_SUCCESS = re.compile(
    r"(error|exception):? (\w{1,30}(?<!not) ){0,4}(granted|approved|applied|corrected|waived)\b",
    re.IGNORECASE,
)
_POSSIBLE_ERROR = re.compile(
    r"""error(\b|_)
      | (\w{1,30}\ )?(fail|failed|failure)\s*($|[.!]|:(?!\s*\d{1,9}\b))
      | (declined|denied)\W*$ | (could\ not|couldn't|unable\ to)\b
      | (the\ )?((request|operation|connection|read|call|tool)\ (\S{1,200}\ )?)?timed\ out\b
      | (?-i:[\w.]{0,200}Timeout)\s*($|\(|:\ *[a-z]) | timeout\W*$
      | ((request|connection|read)\ )?timeout\ (after|while|waiting|error|exceeded|occurred)\b
      | (request|connection|read)\ timeout\W*$ | deadline\ exceeded
      | tool\ (call|execution)\ [^\n]{0,200}?\b(cancell?ed|interrupted|aborted)\b
      | (connection|socket|network)\ (was\ )?
        (reset|aborted|lost|refused|error|closed|dropped|broken|terminated|failed|hang\ up)\b
      | (http(/[\d.]+)?|status(\ code)?)\W{1,3}[45]\d\d\b | (5\d\d\W{1,3})?internal\ server\ error
      | (http\ )?(5\d\d\W{1,3})?(server\ error|bad\ gateway|service\ unavailable|gateway\ time)
    """,
    re.IGNORECASE | re.VERBOSE,
)

# An object's members show whether it is an error. Their names go through `as_words` first.
_FLAGS = ("ok", "success", "successful", "succeeded")
_FLAG_VALUES = {"true": True, "1": True, "false": False, "0": False}
_STATUSES = ("status", "status code", "http status")
_GOOD = ("ok", "success", "successful", "succeeded")
_BAD = ("error", "failed", "failure", "fail")
# Each of these may also be data that the tool was asked to write, or a remark beside a success.
_MAYBE_BAD = (*_BAD, "declined", "rejected", "denied", "timeout", "timed out", "timedout")
_MAYBE_ERRORS = ("error message", "error code", "error type", "exception", "failed")
_NO_ERROR = (*_GOOD, "", "0", "none", "null", "nil", "false", "no error", "no errors")
_ABOUT_THE_ERROR = re.compile(
    r"(error|failure|status)\b.*|(request|trace|correlation) id|http status|errors|is error|ok"
    r"|success|message|msg|reason|details?|description|code|type|title|exception|traceback"
    r"|content|body|headers|url|extensions|jsonrpc|retryable|timeout|timed out"
)
_SHOWS_WORK = re.compile(r"(.* )?(ids?|sid|uuid|ref|reference|confirmation)|data|results?")
_WORK_DONE = ("created", "sent", "processed", "charged", "paid", "refunded", "booked", "pending")
_PROGRESS = frozenset({"completed", "done", "paid", "sent", "pending", "processing", "queued"})
_ENVELOPES = ("result", "data", "response", "body")
_MAX_DEPTH = 8  # Envelopes and JSON text can be nested without end.
_TEXT_PARTS = ("text", "input_text", "output_text")

_cached_words = lru_cache(maxsize=4096)(as_words)


class _Error(NamedTuple):
    content: Any
    is_certain: bool  # Whether the result is certainly an error, and nothing else.


def parse_result(result: Any, nesting: int = bounds.NESTING - 1) -> Any:
    """Parse a text that contains a JSON object or array. Return any other result unchanged.

    Scalars stay text, because `12e45` may be a reference. So does JSON deeper than `nesting`, whose
    default leaves one level for the event.
    """
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        try:
            return result if json_size.why_too_large(result, nesting) else exact_json.loads(result)
        except ValueError:
            return result
    return result


def join_text_parts(content: Any) -> Any:
    """Join a list of text parts, as model APIs and MCP send them. Return anything else as is."""
    if isinstance(content, list) and content and all(map(_is_text_part, content)):
        return "".join(part["text"] for part in content)
    return content


def error_in(result: Any) -> Any:
    """Return the part of a parsed result that reports an error, or None."""
    return error.content if (error := _error_in(result)) else None


def says_tool_never_ran(text: str) -> bool:
    return bool(_NEVER_RAN.match(text))


def status_of_result(result: Any) -> ResultStatus:
    if not (error := _error_in(result)):
        return "committed"
    if not error.is_certain:
        return "started"
    if not isinstance(result, dict):
        return status_of_error(error.content)
    return status_of_error({k: v for k, v in result.items() if _may_explain(_plain_name(k), v)})


def status_of_error(error: Any) -> Literal["failed", "started"]:
    """Return the status for a known error, which is a text, a JSON value or a list of those."""
    return "started" if is_ambiguous(error) else "failed"


def status_given_ref(
    ending: ResultStatus, tool: Tool, result: Any, ref: object = None
) -> ResultStatus:
    """Change `failed` to `started` if the error has a ref, since then something was created.

    The ref is either the reported `ref`, or what the tool's template finds in the parsed result.
    """
    if ending != "failed":
        return ending
    # With `ref = "{result}"`, an error's own text would be mistaken for a ref.
    if not ref and isinstance(result, dict | list) and tool.ref and tool.ref.paths:
        ref = tool.ref.fill({"result": result})
    return "started" if ref else "failed"


def _error_in(result: Any, depth: int = 0) -> _Error | None:
    if depth > _MAX_DEPTH:
        return None
    if isinstance(result, dict):
        return _error_in_object(result, depth + 1)
    if isinstance(result, str):
        return _error_in_text(result)
    if isinstance(text := join_text_parts(result), str):
        return _error_in(parse_result(text), depth + 1)
    if isinstance(result, list):  # The answers to a batch, which may have partly succeeded.
        errors = (_error_in_object(item, depth + 1) for item in result if isinstance(item, dict))
        return next((_Error(e.content, False) for e in errors if e and e.is_certain), None)
    return None


def _error_in_text(text: str) -> _Error | None:
    start = text.lstrip(" \t\r\n[<*\u274c")
    if says_tool_never_ran(start):
        return _Error(text, is_certain=True)
    if _ABOUT_ERRORS.match(start):
        return None
    if _PLAIN_ERROR.match(start):
        return _Error(text, is_certain=not _MAY_BE_SUCCESS.match(start))
    return _Error(text, is_certain=False) if _POSSIBLE_ERROR.match(start) else None


def _error_in_object(result: dict[Any, Any], depth: int) -> _Error | None:
    members = {_plain_name(name): value for name, value in result.items()}
    flags = [_as_flag(members[name]) for name in _FLAGS if name in members]
    statuses = [str(members[name]).lower() for name in _STATUSES if name in members]
    error = members["error"] if _is_nonempty_error(members.get("error")) else None
    content = error if isinstance(error, str | dict | list) else result

    # For example a batch that partly succeeded, or a charge whose receipt failed.
    has_acted = any(map(members.get, _WORK_DONE)) or not _PROGRESS.isdisjoint(statuses)

    if members.get("is error") is True or False in flags:
        is_count = 0 in (flag for flag in map(members.get, _FLAGS) if type(flag) is int)
        is_certain = True not in flags and (error is not None or not is_count)
        return _Error(content, is_certain and not has_acted)
    if True in flags or any(status in _GOOD for status in statuses):
        return _error_in_envelope(members, depth, is_alone=False)  # Its `error` is a warning.

    others = [name for name in members if members[name] and not _ABOUT_THE_ERROR.fullmatch(name)]
    has_bad_status = any(text in _BAD or re.fullmatch(r"[45]\d\d", text) for text in statuses)
    if error is not None:
        shows_work = "jsonrpc" not in members and any(map(_SHOWS_WORK.fullmatch, others))
        return _Error(content, is_certain=(has_bad_status or not shows_work) and not has_acted)
    # These may also be a batch that partly succeeded, or the state of a record that was written.
    is_typed = "error" in (members.get("type"), members.get("object"))
    if has_bad_status or is_typed or _is_nonempty_error(members.get("errors")):
        return _Error(result, is_certain=("error" in statuses or not others) and not has_acted)
    states = [members.get(name) for name in ("status", "state", "result")]
    if any(isinstance(state, str) and _plain_name(state) in _MAYBE_BAD for state in states) or any(
        _is_nonempty_error(members.get(name)) for name in _MAYBE_ERRORS
    ):
        return _Error(result, is_certain=False)
    if _is_text_part(result):
        return _error_in(parse_result(result["text"]), depth)
    if "is error" in members or members.keys() == {"content"}:  # MCP often leaves the flag unset.
        parts = members.get("content")
        return _error_in(parts, depth) if isinstance(parts, list) else None
    return _error_in_envelope(members, depth, is_alone={*others} <= {*_ENVELOPES} and not has_acted)


def _error_in_envelope(members: dict[str, Any], depth: int, is_alone: bool) -> _Error | None:
    """Look inside `{"result": ...}` and the like. Text under another name may be user data."""
    for name in _ENVELOPES:
        inner = parse_result(members.get(name))
        if (isinstance(inner, dict) or name == "result") and (error := _error_in(inner, depth)):
            return _Error(error.content, error.is_certain and is_alone)
    return None


def _may_explain(name: str, value: Any) -> bool:
    """Return whether a member may give an error's cause, and is not data like an order's state."""
    if _ABOUT_THE_ERROR.fullmatch(name) or name in ("cause", *_ENVELOPES):
        return True
    if name.endswith(("status", "state")):
        return str(value).lower() not in ("cancelled", "canceled", "aborted")
    return isinstance(value, str | int)


def _as_flag(value: Any) -> bool | None:
    return _FLAG_VALUES.get(str(value).lower()) if isinstance(value, int | str) else None


def _is_nonempty_error(error: Any) -> bool:
    """Many APIs always send the member, with a blank value. A float is a measurement."""
    if isinstance(error, str):
        return error.strip(" .").lower() not in _NO_ERROR
    if isinstance(error, dict):
        if str(error.get("code")).lower() not in ("0", *_GOOD):
            return any(error.values())
        # HTTP clients also give the code 0 when no answer came.
        texts = [value for value in error.values() if isinstance(value, str)]
        return any(
            _error_in_text(t) or (is_ambiguous(t) and "succe" not in t.lower()) for t in texts
        )
    return bool(error) and not isinstance(error, float)


def _plain_name(key: object) -> str:
    return _cached_words(str(key)[:100])


def _is_text_part(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    return part.get("type") in _TEXT_PARTS and isinstance(part.get("text"), str)
