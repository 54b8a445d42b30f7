"""Rewords the use cases' messages, which are written for the command line and the API."""

import re
from typing import NamedTuple

from amends.server.access import CSRF_HEADER

# A whole last sentence that only points to a command, for which the console has a page.
_COMMAND_LINE_ADVICE = re.compile(r"(?<=[.?]) (See )?`amends [^`]*`[^.`]*\.$")
# Quoted text is matched only to be skipped, because it is a user's value or a whole command.
_TERM = re.compile(
    rf"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)"""
    rf"""|(?<!\S)(?P<term>--[a-z][a-z-]*|{CSRF_HEADER}:)"""
)
_WORDS = {"--where": "a condition", f"{CSRF_HEADER}:": "the page's session"}
_SUBJECT = re.compile(r"(?:--|(?:\w+\.)*)(?P<field>[a-z_]+): (?P<rest>.*)", re.DOTALL)
_FLAG = re.compile(r"--([a-z]+) ")


class Problem(NamedTuple):
    error: str  # The whole message.
    field: str | None  # The name of the form's field that it is about.
    beside_field: str  # The message for showing beside that field, which it need not name.


def problem(message: str) -> Problem:
    message = _COMMAND_LINE_ADVICE.sub("", message)
    if subject := _SUBJECT.fullmatch(message):
        field, rest = subject["field"], _without_flags(subject["rest"])
        sentence = re.sub(r"^(?=(is|has|should|cannot) )", "this ", rest).removesuffix(".")
        return Problem(f"{field}: {rest}", field, f"{sentence[:1].upper()}{sentence[1:]}.")
    flag, text = _FLAG.match(message), _without_flags(message)
    return Problem(text, flag[1] if flag else None, text)


def _without_flags(text: str) -> str:
    def reword(found: re.Match[str]) -> str:
        if not (term := found["term"]):
            return found[0]
        words = _WORDS.get(term, f"the {term[2:].replace('-', ' ')}")
        return words if found.start() else words.capitalize()

    return _TERM.sub(reword, text)
