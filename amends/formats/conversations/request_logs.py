"""Counts each tool call once, in a log whose every request repeats the turns before it.

A request that starts with all the steps of an earlier one continues that *thread*, and has its
calls. Where a history was changed or cut short, a call is recognised only on evidence: a random
id or a named conversation, and the same arguments, result and words before it. Any other is a new
action, since to count a call twice can be seen and put right, and to merge two hides an effect.

The hashes here cover secrets, and stay in memory. The ids of actions come from `call_digests`.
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
from amends.domain.events import tool_results
from amends.domain.values import exact_json
from amends.formats.conversations.call_digests import CallDigests
from amends.formats.conversations.dialects import Call, Result, Said, Step
from amends.formats.conversations.transcripts import Transcript
from amends.formats.items import Item

STEPS_REMEMBERED = 200_000
_TEXTS_COMPARED = 4
_NAMESAKES_KEPT = 32
# What a framework leaves of an old result, to save room.
_CUT_RESULT = re.compile(r"[\[<][^\[\]<>]{0,100}\b(cleared|truncated|omitted|pruned)\b", re.I)


def is_cut(result: object) -> bool:
    return isinstance(result, str) and bool(_CUT_RESULT.search(result))


class _Context(NamedTuple):
    """Hashes of what was said before a call: the first text, and the last few."""

    first: int | None
    recent: frozenset[int]

    def agrees_with(self, other: "_Context") -> bool:
        """Whether one may be the other with its older turns dropped."""
        mine, theirs = {self.first, *self.recent}, {other.first, *other.recent}
        return self.recent <= theirs or other.recent <= mine


@dataclass(slots=True, eq=False)
class _Known:
    """A tool call that has been seen."""

    context: _Context
    # From the request that ends soonest after it, and so is nearest in time.
    fields: dict[str, Any]
    steps: int  # How many follow it in that request.
    answer: int | None = None  # A hash of its result.
    status: str = "started"
    ids: dict[str, Any] | None = None  # Given when it is first reported.
    has_moved: bool = False  # Whether a nearer request has come after a later one.
    file: int = 0  # In which it was last reported.

    def may_be(self, call: Call) -> bool:
        if self.answer is None or not call.result or self.answer == _hash(call.result):
            return True
        return is_cut(call.result.content)


@dataclass(slots=True, eq=False)
class _Thread:
    calls: list[_Known] = field(default_factory=list)
    head: int | None = None  # The hash of all of its steps.
    first_response: str | None = None
    keys: set[Hashable] = field(default_factory=set)  # Its entries in the index.
    size: int = 0


class _Report(NamedTuple):
    place: str
    call: Call
    thread: _Thread
    name: str  # The conversation's id, or the call's digest.
    number: int
    call_id: Any  # The conversation's, if its record names it.


class Repeats:
    """Is shown the transcripts of one import, file after file, and yields their actions."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog, self._digests = catalog, CallDigests(catalog)
        self._threads: OrderedDict[_Thread, None] = OrderedDict()  # The least recently used first.
        self._index: dict[Hashable, tuple[_Thread, Any]] = {}  # An entry goes when its thread does.
        self._heads: dict[int, deque[_Thread]] = {}
        # Calls whose result may be in a later request, and the size of each.
        self._waiting: OrderedDict[_Known, tuple[_Report, int]] = OrderedDict()
        self._size = self._waiting_bytes = self._file = 0

    def begin_file(self) -> None:
        """Each file reports its calls itself, since an earlier one may not have been stored."""
        self._file += 1

    def end_file(self) -> Iterator[Item]:
        while self._waiting:
            yield self._give_up(next(iter(self._waiting)))

    def actions(self, transcript: Transcript, place: str, is_whole: bool = False) -> Iterator[Item]:
        """Those that are new, or of which more is known. With `is_whole`, no request follows."""
        tenant = str(transcript.fields.get("tenant_id", "default"))
        yield from self._answered_by(transcript.strays, tenant)
        if transcript.calls:
            yield from self._calls(transcript, tenant, place, is_whole)
        while self._waiting_bytes > bounds.BATCH_BYTES:
            yield self._give_up(next(iter(self._waiting)))
        while self._size > STEPS_REMEMBERED and len(self._threads) > 1:
            yield from self._forget(next(iter(self._threads)))

    def _calls(
        self, transcript: Transcript, tenant: str, place: str, is_whole: bool
    ) -> Iterator[Item]:
        steps = [s for s in transcript.steps if not isinstance(s, Said) or s.text]
        hashes = list(map(_hash, steps))
        owner = tenant, str(transcript.fields.get("call_id")), str(transcript.user)
        own_id, to_note = self._conversation_id(transcript, owner, steps, hashes)
        marks = _marks((owner, str(own_id)), steps, hashes)
        thread = self._thread(marks, transcript)
        for key, value in to_note:
            self._note(thread, key, value)

        digests = cache(lambda: self._digests.of(transcript))
        call_id = transcript.fields.get("call_id") if own_id is None else own_id
        last_turn = _last_turn(steps)
        # A record's `id`, `call_id` or `run_id` may be new on each line. A random id is not.
        anywhere = tenant, str(transcript.session), str(transcript.user)
        taken: set[_Known] = set()
        steps_after = [len(steps) - n for n, step in enumerate(steps, 1) if isinstance(step, Call)]
        for number, (call, call_hash, context) in enumerate(_calls_in_context(steps, hashes)):
            known = thread.calls[number] if number < len(thread.calls) else None
            if not (known and known.may_be(call)):
                new = _Known(context, transcript.fields, steps_after[number])
                is_named = call.has_random_id or transcript.is_one_conversation
                key = ("call", anywhere if call.has_random_id else (owner, str(own_id)), call_hash)
                known = self._recognised(thread, key, call, new, taken) if is_named else new
                thread.calls[number : number + 1] = [known]
            taken.add(known)
            if self._is_news(known, call, transcript.fields, steps_after[number]):
                name = digests()[number] if own_id is None else str(own_id)
                at = f"{place}, tool call {number + 1}"
                report = _Report(at, call, thread, name, number + 1, call_id)
                if own_id is None and call_id is not None:  # It may cover several conversations.
                    report = report._replace(name=f"{call_id}:{name}")
                if known.answer is None and not (call.result or is_whole) and number >= last_turn:
                    self._wait(known, report, tenant)
                else:
                    yield self._item(known, report)
        size = len(thread.keys) + len(thread.calls)
        self._size, thread.size = self._size + size - thread.size, size

    def _conversation_id(
        self, transcript: Transcript, owner: Hashable, steps: list[Step], hashes: list[int]
    ) -> tuple[Any, list[tuple[Hashable, Any]]]:
        """The record's own id, unless that turns out to be a request's. And what to note of it.

        It is a request's if one record is the beginning of another, in a named conversation or
        with a call whose id is random. Then the first record's id serves for both.
        """
        first = transcript.calls[0]
        if transcript.id is None or not (first.has_random_id or "call_id" in transcript.fields):
            return transcript.id, []
        spoken = [n for n, s in enumerate(steps) if not (isinstance(s, Said) and s.is_system)]
        *before, end = _marks(owner, [steps[n] for n in spoken], [hashes[n] for n in spoken])
        keys = [("passes", end), *(("ends", mark) for mark in before)]
        own_id = next((self._index[key][1] for key in keys if key in self._index), transcript.id)
        notes = [("ends", end), *(("passes", mark) for mark in before)]
        return own_id, [(key, own_id) for key in notes if key not in self._index]

    def _thread(self, marks: list[int], transcript: Transcript) -> _Thread:
        """The thread that a request continues, or that has all of it. Else a new one."""
        end, response = marks[-1], transcript.first_response
        if transcript.is_one_conversation or transcript.calls[0].has_random_id:
            response = None
        head = next((mark for mark in reversed(marks[:-1]) if mark in self._heads), None)
        found = self._index.get(("response", end, response)) or self._index.get(end)
        thread = found[0] if found else None
        if thread and response and thread.first_response not in (None, response):
            thread = None  # The model was asked the same again, and has made the same call again.
        elif head is not None and not response:
            self._drop_head(thread := self._heads[head][0])
        thread = thread or _Thread()
        if thread.head is None:
            thread.head = end
            self._heads.setdefault(end, deque()).append(thread)
            for mark in marks:
                self._note(thread, mark)
        if response:
            thread.first_response = response
            self._note(thread, ("response", end, response))
        self._threads[thread] = None
        self._threads.move_to_end(thread)
        return thread

    def _recognised(
        self, thread: _Thread, key: Hashable, call: Call, new: _Known, taken: set[_Known]
    ) -> _Known:
        """The same call in another thread, or else the new one."""
        namesakes: tuple[_Known, ...] = self._index[key][1] if key in self._index else ()
        for known in namesakes:
            if known not in taken and known.may_be(call) and known.context.agrees_with(new.context):
                self._note(thread, key, namesakes)
                return known
        self._note(thread, key, (*namesakes, new)[-_NAMESAKES_KEPT:])
        return new

    def _is_news(self, known: _Known, call: Call, fields: dict[str, Any], steps: int) -> bool:
        """Also takes the request's fields, if it is nearer to the call than any before it."""
        is_nearer = steps < known.steps and fields != known.fields
        if steps < known.steps:
            if known.ids and known.ids["call_id"] == known.fields.get("call_id"):
                known.ids["call_id"] = fields.get("call_id", known.ids["call_id"])
            known.fields, known.steps, known.has_moved = fields, steps, True
        if is_nearer or (call.result and known.answer is None):
            return True
        return known.file != self._file and bool(call.result or known.answer is None)

    def _answered_by(self, strays: list[Result], tenant: str) -> Iterator[Item]:
        """A request that goes on from `previous_response_id` has a result without its call."""
        for result in strays:
            _, known = self._index.get(("waiting", tenant, result.id), (None, None))
            if known and known in self._waiting:
                report, _ = self._waiting[known]
                report.call.result = result
                yield self._item(known, report)

    def _wait(self, known: _Known, report: _Report, tenant: str) -> None:
        if known not in self._waiting:
            size = 600 + len(exact_json.as_text([report.call.args, report.call.id, known.fields]))
            self._waiting[known] = report, size
            self._waiting_bytes += size
            if report.call.has_random_id:
                self._note(report.thread, ("waiting", tenant, report.call.id), known)

    def _give_up(self, known: _Known) -> Item:
        return self._item(known, self._waiting[known][0])

    def _item(self, known: _Known, report: _Report) -> Item:
        if known in self._waiting:
            self._waiting_bytes -= self._waiting.pop(known)[1]
        call = report.call
        action = {"tool": call.tool, "args": call.args, "status": known.status}
        if call.result and known.answer in (None, answer := _hash(call.result)):
            tool, result = self.catalog.tool(str(call.tool)), call.result
            known.answer = answer
            known.status = tool_results.ending_beside_ref(result.ending, tool, result.content)
            action |= {"status": known.status, "result": call.result.content}
        known.ids, known.file = known.ids or self._new_ids(known, report), self._file
        data = known.fields | known.ids | action
        return Item(report.place, data=data, may_repeat=True, is_nearest=known.has_moved)

    def _new_ids(self, known: _Known, report: _Report) -> dict[str, Any]:
        """A different call that would get the same id gets `-2` after it, and so on."""
        action_id = f"{report.name}:{report.number:03}"
        key = "id", str(known.fields.get("tenant_id", "default")), action_id
        count = self._index[key][1] + 1 if key in self._index else 1
        self._note(report.thread, key, count)
        suffix = f"-{count}" if count > 1 else ""
        first = report.thread.calls[0].ids or {"call_id": report.name + suffix}
        call_id = first["call_id"] if report.call_id is None else report.call_id
        return {"action_id": action_id + suffix, "call_id": call_id}

    def _note(self, thread: _Thread, key: Hashable, value: Any = None) -> None:
        self._index[key] = thread, value
        thread.keys.add(key)

    def _drop_head(self, thread: _Thread) -> None:
        if thread.head is not None:
            self._heads[thread.head].remove(thread)
            if not self._heads[thread.head]:
                del self._heads[thread.head]
        thread.head = None

    def _forget(self, thread: _Thread) -> Iterator[Item]:
        yield from [self._give_up(known) for known in thread.calls if known in self._waiting]
        for key in thread.keys:
            if key in self._index and self._index[key][0] is thread:
                del self._index[key]
        self._drop_head(thread)
        del self._threads[thread]
        self._size -= thread.size


def _hash(step: Step) -> int:
    if isinstance(step, Said):
        return hash((step.text, step.ts))
    parts = [step.id, step.tool, step.args] if isinstance(step, Call) else [step.content]
    return hash(exact_json.as_text(parts, sort_keys=True))


def _marks(root: Hashable, steps: list[Step], hashes: list[int]) -> list[int]:
    """For each step from the first call on, a hash of all the steps up to it."""
    marks = list(accumulate(hashes, lambda mark, step: hash((mark, step)), initial=hash(root)))
    return marks[1 + next(n for n, step in enumerate(steps) if isinstance(step, Call)) :]


def _calls_in_context(steps: list[Step], hashes: list[int]) -> Iterator[tuple[Call, int, _Context]]:
    texts: list[int] = []
    for step, step_hash in zip(steps, hashes, strict=True):
        if isinstance(step, Said) and not step.is_system:
            texts.append(step_hash)
        elif isinstance(step, Call):
            recent = frozenset(texts[-_TEXTS_COMPARED:])
            yield step, step_hash, _Context(texts[0] if texts else None, recent)


def _last_turn(steps: list[Step]) -> int:
    """How many calls come before those that end the transcript."""
    end = len(steps)
    while end and isinstance(steps[end - 1], Call):
        end -= 1
    return sum(isinstance(step, Call) for step in steps[:end])
