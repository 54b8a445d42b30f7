"""Interprets what a compensator or `inspect` answers, over HTTP and from Python alike."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, ConfigDict, StrictBool, TypeAdapter, ValidationError

from amends.domain import bounds
from amends.domain.errors import quoted, storable_text
from amends.domain.events import tool_results
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Undone
from amends.domain.values.money import parse_amount


class Inspection(BaseModel):
    """The state of the target, as `inspect` reported it."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    undone: StrictBool | None = None
    changed: Sequence[str] | None = None
    # The remaining fields describe an undo that was accepted or finished earlier.
    failed: StrictBool | str | None = None  # The undo failed or bounced. Text is the reason.
    outcome: Undone | None = None
    ref: str | None = None
    amount: Decimal | str | None = None

    def as_done(self, ref: str | None = None, amount: Decimal | None = None) -> Answer:
        """Build a success. The arguments are defaults for values that `inspect` did not give."""
        return done(self.outcome, self.ref or ref, amount if self.amount is None else self.amount)


_SUCCESS_FLAGS = ("refunded", "cancelled", "canceled", "reversed", "compensated", "voided", "done")
_DEPTH = 3  # How many levels of a body are searched.
# Only these are searched: another member may be the restored record, whose status may be `pending`.
_ENVELOPES = ("data", "response", "result", "refund")
_UNFINISHED = re.compile(
    r"(pending|processing|queued|accepted|submitted|in.?progress|requires.action)\W*", re.IGNORECASE
)
_FAILURE = re.compile(r"(?<!\b0 )\b(failed|declined)\s*($|[.:!])", re.IGNORECASE)
_OUTCOME: TypeAdapter[Undone | None] = TypeAdapter(Undone | None)


def parse_inspection(reply: object) -> Inspection:
    """Parse what `inspect` returned. Raise ValueError if it is an error instead of an answer."""
    if isinstance(reply, dict):
        rest = {name: value for name, value in reply.items() if name not in Inspection.model_fields}
        # Together with `failed`, a plain error is only the reason why the undo failed.
        is_failure_reason = reply.get("failed") and tool_results.status_of_result(rest) == "failed"
        if (error := tool_results.error_in(rest)) is not None and not is_failure_reason:
            raise ValueError(f"inspect reported an error: {error}")
    return Inspection.model_validate({} if reply is None else reply)


def reports_failure(body: object) -> bool:
    """Whether the body of a successful response contradicts the success."""
    fields = body if isinstance(body, dict) else {}
    flags = [item for item in map(fields.get, _SUCCESS_FLAGS) if isinstance(item, bool)]
    denies = body is False or fields.get("undone") is False or (flags and not any(flags))
    return bool(denies) or fields.get("outcome") == "failed" or _contains_error(body, _DEPTH)


def reports_pending(body: object, depth: int = _DEPTH) -> bool:
    """Whether the body of a successful response says that the provider has not finished."""
    if isinstance(body, str):
        return bool(_UNFINISHED.fullmatch(body.strip()))
    if not isinstance(body, dict) or not depth:
        return False
    inner = map(body.get, ("status", "state", *_ENVELOPES))
    return any(reports_pending(item, depth - 1) for item in inner)


def _contains_error(body: object, depth: int) -> bool:
    """Search nested objects and messages too, since a handler may wrap its provider's answer."""
    if tool_results.error_in(body) is not None:
        return True
    if isinstance(body, str):
        return bool(_FAILURE.search(body))
    if not isinstance(body, dict) or not depth:
        return False
    if (type(code := body.get("code")) is int and 400 <= code < 600) or body.get("userErrors"):
        return True
    # Check each field alone, because next to a good status an error would count as a mere warning.
    if any(
        tool_results.error_in({name: body.get(name)}) is not None for name in ("error", "errors")
    ):
        return True
    inner: list[object] = [
        v for name, v in body.items() if isinstance(v, dict) and name != "result"
    ]
    inner += [body.get("message"), body.get("detail")]
    return any(_contains_error(item, depth - 1) for item in inner)


def done(outcome: object, ref: object, amount: object) -> Answer:
    """Build a success, or `unknown` if the outcome is invalid, such as `failed` or `pending`."""
    try:
        checked = _OUTCOME.validate_python(outcome)
    except ValidationError:
        return Answer("unknown", f"the compensator gave the outcome {quoted(outcome)}")
    ref = None if ref is None else storable_text(str(ref), bounds.ID_CHARS)
    try:
        exact = None if amount is None else parse_amount(amount)
    except ValueError:
        return Answer("done", f"the amount {quoted(amount)} is invalid", outcome=checked, ref=ref)
    return Answer("done", outcome=checked, ref=ref, amount=exact)


def succeeded(verb: str, outcome: object, ref: object, amount: object, result: object) -> Answer:
    """Check a reported success. A tool's `run` has other outcomes than a compensator."""
    error = tool_results.error_in(parsed := tool_results.parse_result(result))
    if error is not None:
        # Only a `run` without a `ref` has surely failed. A `ref` shows that something was created,
        # and a compensator has its own way to say that nothing changed.
        is_sure = (
            verb == "execute" and ref is None and tool_results.status_of_result(parsed) == "failed"
        )
        detail = f"the result is an error: {error}"
        return Answer("failed" if is_sure else "unknown", detail)
    if verb != "execute":
        if reports_failure(parsed):
            return Answer("unknown", f"the result reports a failure: {parsed}")
        return accepted(ref, amount) if reports_pending(parsed) else done(outcome, ref, amount)
    if outcome not in (None, "executed", "committed"):
        return Answer("unknown", f"the tool's run gave the outcome {quoted(outcome)}")
    return replace(done(None, ref, None), result=result)


def accepted(ref: object, amount: object) -> Answer:
    parsed = done(None, ref, amount)
    return Answer("accepted", "the provider has accepted it", ref=parsed.ref, amount=parsed.amount)


def busy(detail: str, seconds: object) -> Answer:
    try:
        return Answer("busy", detail, retry_after=timedelta(seconds=min(float(str(seconds)), 1e9)))
    except (ValueError, OverflowError):
        return Answer("busy", detail)


def superseded(changed: object, advice: str | None = None) -> Answer:
    fields = ", ".join(map(str, changed)) if isinstance(changed, list | tuple) else ""
    detail = "the target has changed since the action" + (fields and f": {fields}")
    return Answer("superseded", f"{detail}; {advice}" if advice else detail)
