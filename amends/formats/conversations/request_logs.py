"""Counts each tool call once, in a log where every request repeats the earlier turns.

A request that starts with all the steps of an earlier one continues the same *history*, and shares
its tool calls. If a history was edited or shortened, a tool call is recognised only by a random id
or a named conversation, with the same arguments, result and preceding text. Any other becomes a new
action: a double count can be seen and corrected, but a wrong merge hides an effect.

The hashes here cover secrets, so they stay in memory. Action ids come from `call_digests`.
"""

import re
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import quoted
from amends.domain.events import tool_results
from amends.domain.values import exact_json
from amends.formats.conversations.call_digests import CallDigests
from amends.formats.conversations.steps import Step, ToolCall, ToolResult, Utterance
from amends.formats.conversations.transcripts import Transcript
from amends.formats.items import Item
from amends.formats.spans.trees import SpanTrees

STEPS_REMEMBERED = 200_000
_TEXTS_COMPARED = 4
_CANDIDATES_KEPT = 32
_UNMATCHED_KEPT = 10_000
# The placeholder that a framework leaves when it drops an old result to save tokens.
_TRUNCATED_RESULT = re.compile(r"[\[<][^\[\]<>]{0,100}\b(cleared|truncated|omitted|pruned)\b", re.I)


def is_truncated(result: object) -> bool:
    return isinstance(result, str) and bool(_TRUNCATED_RESULT.search(result))


class _Context(NamedTuple):
    """Hashes of the texts before a tool call: the first text, and the last few."""

    first: int | None
    recent: frozenset[int]

    def agrees_with(self, other: "_Context") -> bool:
        """Return whether either context may be the other with its older turns dropped."""
        mine, theirs = {self.first, *self.recent}, {other.first, *other.recent}
        return self.recent <= theirs or other.recent <= mine


@dataclass(slots=True, eq=False)
class _SeenCall:
    context: _Context
    # The shared fields of the request that ends soonest after the call, and so is nearest in time.
    fields: dict[str, Any]
    steps_after: int  # How many steps follow the call in that request.
    result_hash: int | None = None
    status: str = "started"
    ids: dict[str, Any] | None = None  # Assigned when the call is first reported.
    has_nearer_fields: bool = False  # True if `fields` was replaced by those of a nearer request.
    file: int = 0  # The number of the file in which the call was last reported.

    def fits(self, call: ToolCall) -> bool:
        if self.result_hash is None or not call.result or self.result_hash == _hash(call.result):
            return True
        return is_truncated(call.result.content)


@dataclass(slots=True, eq=False)
class _History:
    calls: list[_SeenCall] = field(default_factory=list)
    head: int | None = None  # The hash of all of its steps.
    first_response: str | None = None
    keys: set[Hashable] = field(default_factory=set)  # Its entries in the index.
    size: int = 0


class _Report(NamedTuple):
    place: str
    call: ToolCall
    history: _History
    name: str  # The conversation's id, or the call's digest.
    number: int
    call_id: Any  # The conversation's id or `call_id`, if the record has one.
    label: Any


class SeenToolCalls:
    """Takes the transcripts of one import, file after file, and yields each tool call's action."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._digests = catalog, CallDigests(catalog)
        self._histories: OrderedDict[_History, None] = OrderedDict()  # Least recently used first.
        self._index: dict[Hashable, tuple[_History, Any]] = {}
        self._heads: dict[int, deque[_History]] = {}
        # The tool calls whose result may come in a later request, each with its size in bytes.
        self._waiting: OrderedDict[_SeenCall, tuple[_Report, int]] = OrderedDict()
        # The rejects of results with no call. A log may have the call in a later line.
        self._unmatched: OrderedDict[Hashable, Item] = OrderedDict()
        self._size = self._waiting_bytes = self._file = 0
        self.spans = SpanTrees()  # A trace may be spread over several files too.

    def begin_file(self) -> None:
        """Report repeated calls again in this file, since an earlier file may not be stored."""
        self._file += 1

    def end_file(self) -> Iterator[Item]:
        while self._waiting:
            yield self._stop_waiting(next(iter(self._waiting)))
        while self._unmatched:
            yield self._unmatched.popitem(last=False)[1]

    def actions(self, transcript: Transcript, place: str, is_whole: bool = False) -> Iterator[Item]:
        """Yield the new or changed actions. `is_whole` says that no later request adds results."""
        tenant = str(transcript.fields.get("tenant_id", "default"))
        yield from self._apply_results(transcript.unmatched_results, tenant, place)
        if transcript.calls:
            yield from self._report_calls(transcript, tenant, place, is_whole)
        while self._waiting_bytes > bounds.BATCH_BYTES:
            yield self._stop_waiting(next(iter(self._waiting)))
        while len(self._unmatched) > _UNMATCHED_KEPT:
            yield self._unmatched.popitem(last=False)[1]
        while self._size > STEPS_REMEMBERED and len(self._histories) > 1:
            yield from self._forget(next(iter(self._histories)))

    def _report_calls(
        self, transcript: Transcript, tenant: str, place: str, is_whole: bool
    ) -> Iterator[Item]:
        steps = [s for s in transcript.steps if not isinstance(s, Utterance) or s.text]
        hashes = list(map(_hash, steps))
        owner = tenant, str(transcript.fields.get("call_id")), str(transcript.user)
        conversation_id, index_entries = self._conversation_id(transcript, owner, steps, hashes)
        prefixes = _prefix_hashes((owner, str(conversation_id)), steps, hashes)
        history = self._find_history(prefixes, transcript)
        for key, value in index_entries:
            self._add_to_index(history, key, value)

        digests = cache(lambda: self._digests.compute(transcript))
        call_id = transcript.fields.get("call_id") if conversation_id is None else conversation_id
        last_turn = _calls_before_last_turn(steps)
        # A record's `id`, `call_id` or `run_id` may be new on each line. A random id is not.
        wide_scope = tenant, str(transcript.session), str(transcript.user)
        used: set[_SeenCall] = set()
        for number, (call, call_hash, context, steps_after) in enumerate(_locate(steps, hashes)):
            seen = history.calls[number] if number < len(history.calls) else None
            if not (seen and seen.fits(call)):
                new = _SeenCall(context, transcript.fields, steps_after)
                is_named = call.has_random_id or transcript.is_one_conversation
                scope = wide_scope if call.has_random_id else (owner, str(conversation_id))
                key = "call", scope, call_hash
                seen = self._recognise(history, key, call, new, used) if is_named else new
                history.calls[number : number + 1] = [seen]
            used.add(seen)
            if self._needs_report(seen, call, transcript.fields, steps_after):
                name = digests()[number] if conversation_id is None else str(conversation_id)
                call_place = f"{place}, tool call {number + 1}"
                report = _Report(
                    call_place, call, history, name, number + 1, call_id, transcript.label
                )
                # One `call_id` may cover several conversations, so the digest stays in the id.
                if conversation_id is None and call_id is not None:
                    report = report._replace(name=f"{call_id}:{name}")
                may_get_result = not (call.result or is_whole) and number >= last_turn
                if seen.result_hash is None and may_get_result:
                    self._wait(seen, report, tenant)
                else:
                    yield self._report(seen, report)
        size = len(history.keys) + len(history.calls)
        self._size, history.size = self._size + size - history.size, size

    def _conversation_id(
        self, transcript: Transcript, owner: Hashable, steps: list[Step], hashes: list[int]
    ) -> tuple[Any, list[tuple[Hashable, Any]]]:
        """Return the conversation's id, and the entries to add to the index.

        A record's id turns out to be a request's if one record is a prefix of another, in a named
        conversation or with a random tool call id. Then both get the first record's id.
        """
        first = transcript.calls[0]
        if transcript.id is None or not (first.has_random_id or "call_id" in transcript.fields):
            return transcript.id, []
        kept = [n for n, s in enumerate(steps) if not (isinstance(s, Utterance) and s.is_system)]
        *before, end = _prefix_hashes(owner, [steps[n] for n in kept], [hashes[n] for n in kept])
        keys = [("passes", end), *(("ends", prefix) for prefix in before)]
        first_id = next((self._index[key][1] for key in keys if key in self._index), transcript.id)
        new_keys = [("ends", end), *(("passes", prefix) for prefix in before)]
        return first_id, [(key, first_id) for key in new_keys if key not in self._index]

    def _find_history(self, prefixes: list[int], transcript: Transcript) -> _History:
        """Return the history that a request continues or is contained in, or else a new one."""
        end, response = prefixes[-1], transcript.first_response
        if transcript.is_one_conversation or transcript.calls[0].has_random_id:
            response = None
        head = next((prefix for prefix in reversed(prefixes[:-1]) if prefix in self._heads), None)
        entry = self._index.get(("response", end, response)) or self._index.get(end)
        history = entry[0] if entry else None
        if history and response and history.first_response not in (None, response):
            history = None  # The same request was sent again, and the model repeated the tool call.
        elif head is not None and not response:
            self._drop_head(history := self._heads[head][0])
        history = history or _History()
        if history.head is None:
            history.head = end
            self._heads.setdefault(end, deque()).append(history)
            for prefix in prefixes:
                self._add_to_index(history, prefix)
        if response:
            history.first_response = response
            self._add_to_index(history, ("response", end, response))
        self._histories[history] = None
        self._histories.move_to_end(history)
        return history

    def _recognise(
        self, history: _History, key: Hashable, call: ToolCall, new: _SeenCall, used: set[_SeenCall]
    ) -> _SeenCall:
        """Return the same tool call from another history, or else `new`."""
        candidates: tuple[_SeenCall, ...] = self._index[key][1] if key in self._index else ()
        for seen in candidates:
            if seen not in used and seen.fits(call) and seen.context.agrees_with(new.context):
                self._add_to_index(history, key, candidates)
                return seen
        self._add_to_index(history, key, (*candidates, new)[-_CANDIDATES_KEPT:])
        return new

    def _needs_report(
        self, seen: _SeenCall, call: ToolCall, fields: dict[str, Any], steps_after: int
    ) -> bool:
        """Return whether there is more to report, and keep the nearest request's fields."""
        is_nearer = steps_after < seen.steps_after and fields != seen.fields
        if steps_after < seen.steps_after:
            if seen.ids and seen.ids["call_id"] == seen.fields.get("call_id"):
                seen.ids["call_id"] = fields.get("call_id", seen.ids["call_id"])
            seen.fields, seen.steps_after, seen.has_nearer_fields = fields, steps_after, True
        if is_nearer or (call.result and seen.result_hash is None):
            return True
        return seen.file != self._file and bool(call.result or seen.result_hash is None)

    def _apply_results(self, results: list[ToolResult], tenant: str, place: str) -> Iterator[Item]:
        """Match results to earlier calls, which a request with `previous_response_id` omits."""
        for result in results:
            _, seen = self._index.get(("waiting", tenant, result.id), (None, None))
            if seen and seen in self._waiting:
                report, _ = self._waiting[seen]
                report.call.result = result
                yield self._report(seen, report)
            # A shortened history may begin with a result that was loaded from another request.
            elif not (_result_key(tenant, result) in self._index or is_truncated(result.content)):
                self._unmatched.setdefault(_result_key(tenant, result), _reject(result, place))

    def _wait(self, seen: _SeenCall, report: _Report, tenant: str) -> None:
        if seen not in self._waiting:
            size = 600 + len(
                exact_json.as_text(
                    [report.call.args, report.call.id, report.call.fields, seen.fields]
                )
            )
            self._waiting[seen] = report, size
            self._waiting_bytes += size
            if report.call.has_random_id:
                self._add_to_index(report.history, ("waiting", tenant, report.call.id), seen)

    def _stop_waiting(self, seen: _SeenCall) -> Item:
        return self._report(seen, self._waiting[seen][0])

    def _report(self, seen: _SeenCall, report: _Report) -> Item:
        if seen in self._waiting:
            self._waiting_bytes -= self._waiting.pop(seen)[1]
        call = report.call
        action = {"tool": call.tool, "args": call.args, "status": seen.status}
        if call.result and seen.result_hash in (None, result_hash := _hash(call.result)):
            tool, result = self.catalog.tool(str(call.tool)), call.result
            seen.result_hash = result_hash
            seen.status = tool_results.status_given_ref(result.status, tool, result.content)
            action |= {"status": seen.status, "result": call.result.content}
            key = _result_key(str(seen.fields.get("tenant_id", "default")), result)
            self._add_to_index(report.history, key)
            self._unmatched.pop(key, None)
        seen.ids, seen.file = seen.ids or self._new_ids(seen, report), self._file
        data = seen.fields | call.fields | seen.ids | action
        return Item(report.place, data=data, may_repeat=True, is_nearest=seen.has_nearer_fields)

    def _new_ids(self, seen: _SeenCall, report: _Report) -> dict[str, Any]:
        """Assign ids. A different tool call that would get the same id gets `-2`, and so on."""
        action_id = f"{report.name}:{report.number:03}"
        key = "id", str(seen.fields.get("tenant_id", "default")), action_id
        count = self._index[key][1] + 1 if key in self._index else 1
        self._add_to_index(report.history, key, count)
        suffix = f"-{count}" if count > 1 else ""
        first = report.history.calls[0].ids or {"call_id": report.label or report.name + suffix}
        call_id = first["call_id"] if report.call_id is None else report.call_id
        return {"action_id": action_id + suffix, "call_id": call_id}

    def _add_to_index(self, history: _History, key: Hashable, value: Any = None) -> None:
        self._index[key] = history, value
        history.keys.add(key)

    def _drop_head(self, history: _History) -> None:
        if history.head is not None:
            self._heads[history.head].remove(history)
            if not self._heads[history.head]:
                del self._heads[history.head]
        history.head = None

    def _forget(self, history: _History) -> Iterator[Item]:
        yield from [self._stop_waiting(seen) for seen in history.calls if seen in self._waiting]
        for key in history.keys:
            if key in self._index and self._index[key][0] is history:
                del self._index[key]
        self._drop_head(history)
        del self._histories[history]
        self._size -= history.size


def _hash(step: Step) -> int:
    if isinstance(step, Utterance):
        return hash((step.text, step.ts))
    parts = [step.id, step.tool, step.args] if isinstance(step, ToolCall) else [step.content]
    return hash(exact_json.as_text(parts, sort_keys=True))


def _result_key(tenant: str, result: ToolResult) -> Hashable:
    return "result", tenant, hash((result.id, _hash(result)))


def _reject(result: ToolResult, place: str) -> Item:
    """Keep no content, since without its tool the catalog cannot find its secrets."""
    name = (result.id or result.tool)[: bounds.ID_CHARS]
    named = f" for {quoted(name)}" if name else ""
    problem = f"the result{named} answers no tool call, and was not loaded"
    return Item(place, data={"tool_call_id": name}, problem=problem)


def _prefix_hashes(root: Hashable, steps: list[Step], hashes: list[int]) -> list[int]:
    """Return, for each step from the first tool call on, a hash of all the steps up to it."""
    prefixes = list(accumulate(hashes, lambda *pair: hash(pair), initial=hash(root)))
    return prefixes[1 + next(n for n, step in enumerate(steps) if isinstance(step, ToolCall)) :]


def _locate(steps: list[Step], hashes: list[int]) -> Iterator[tuple[ToolCall, int, _Context, int]]:
    """Yield each tool call with its hash, its context and the number of steps after it."""
    texts: list[int] = []
    for number, (step, step_hash) in enumerate(zip(steps, hashes, strict=True), 1):
        if isinstance(step, Utterance) and not step.is_system:
            texts.append(step_hash)
        elif isinstance(step, ToolCall):
            recent = frozenset(texts[-_TEXTS_COMPARED:])
            context = _Context(texts[0] if texts else None, recent)
            yield step, step_hash, context, len(steps) - number


def _calls_before_last_turn(steps: list[Step]) -> int:
    end = len(steps)
    while end and isinstance(steps[end - 1], ToolCall):
        end -= 1
    return sum(isinstance(step, ToolCall) for step in steps[:end])
