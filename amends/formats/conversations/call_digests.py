"""Identifies the tool calls of a conversation that has no id, by hashing what led up to each.

A digest omits what follows the tool call, so every request that repeats it gives the same one. It
also omits whatever the ledger redacts, or a guessed secret could be checked against it.
"""

import hashlib
import re
from copy import deepcopy

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.privacy.redaction import last_names, redacted, without_names
from amends.domain.values import exact_json
from amends.formats.conversations.steps import ToolCall, Utterance
from amends.formats.conversations.transcripts import Transcript

# Changing this pattern changes action ids, so it is separate from the default redactions.
_MENTIONS_SECRET = re.compile(
    r"""pass(word|wd|phrase)(?!s) | \bcv[cv] | (api|private|access).?key(?!s)
      | card.?(num(?!bers)|no\b) | \d([ -]?\d){12}
      # These are everyday words too, so they count only before a value, or in a question.
      | (secret|token|bearer|authori[sz]ation|password|api.?key)s?\b["']?
        ( \s*[:=] | \ (is|was|are)\b | (\ \S{1,30}){0,2}\ \S{0,30}\d | [^?]{0,30}\? )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_BETWEEN_SENTENCES = re.compile(r"(?<=[.!?])\s+|\n\s*")
_ONLY_A_VALUE = re.compile(r"(it('s| is) )?(\S+|[\d .-]+)", re.IGNORECASE)


class CallDigests:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._names = last_names(path for tool in catalog.tools.values() for path in tool.redact)

    def compute(self, transcript: Transcript) -> list[str]:
        """Return a digest for each tool call.

        An id such as `call_0` is not unique, and two conversations may start with the same words.
        So in a conversation with no id, such a call's digest also covers the system prompt, the
        result and the messages' own times. It omits the request's time, which varies.
        """
        chain = hashlib.sha256(exact_json.dumps(transcript.user, sort_keys=True))
        digests, utterances = [], []
        follows_mention = False
        for step in transcript.steps:
            if isinstance(step, Utterance) and step.text:
                text, mentions = self._without_secrets(step.text)
                # "Your PIN?" is followed by the PIN.
                utterances.append(step._replace(text="" if follows_mention else text))
                follows_mention = mentions and not step.is_system
            elif isinstance(step, ToolCall):
                is_weak = not (step.has_random_id or transcript.is_one_conversation)
                data = {"args": step.args}
                if is_weak and step.result:
                    data["result"] = step.result.content
                tool = self._catalog.tool(str(step.tool)[: bounds.ID_CHARS])
                stored = redacted(deepcopy(data), tool)
                # A secret that was passed to a tool may appear just before, in any spelling.
                words = [s.text for s in utterances if is_weak or not s.is_system]
                if stored != data:
                    words = []
                times = [s.ts for s in utterances if is_weak and s.ts]
                parts = [words, times, step.id, step.tool, stored]
                chain.update(exact_json.dumps(parts, sort_keys=True))
                digests.append(chain.hexdigest()[:16])
                utterances = []
        return digests

    def _without_secrets(self, text: str) -> tuple[str, bool]:
        """Return the text without its secret sentences, and whether any mentions a secret."""
        kept, any_mentions, follows_mention = [], False, False
        for sentence in _BETWEEN_SENTENCES.split(text):
            mentions = self._mentions_secret(sentence)
            if not (mentions or (follows_mention and _ONLY_A_VALUE.fullmatch(sentence))):
                kept.append(sentence)
            follows_mention, any_mentions = mentions, any_mentions or mentions
        return " ".join(kept), any_mentions

    def _mentions_secret(self, text: str) -> bool:
        if _MENTIONS_SECRET.search(text):
            return True
        return bool(self._names) and without_names(f"{text} ", self._names) != f"{text} "
