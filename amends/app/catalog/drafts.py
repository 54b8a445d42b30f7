"""Writes drafted catalog entries as TOML comments, so that no guess takes effect."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from typing_extensions import TypedDict

from amends.app.catalog.guesses import Keys, guess_class, guess_keys
from amends.domain.catalog.findings import Usage

Draft = TypedDict("Draft", {"tool": str, "actions": int, "class": int, "why": str, "keys": Keys})

PREFACE = """\
## What each of your agents' tools is, and how it is undone. Only `class` is needed:
##
##   0 read         2 hard write or booking   4 message to a person
##   1 soft write   3 money                   5 legal
##
## An entry that starts with "# " is a draft, and has no effect. To confirm it, correct it and
## remove the "# " from its lines. Then run `amends check`.
"""

STARTER = """
## The ledger has no actions yet. Adapt these two, or import some and run `amends init` again.

# [tools.your_lookup]
# class = 0

# [tools.your_charge]
# class = 3
# ref = "{result.payment_id}"
# amount = "{args.cents}"
# amount_unit = "minor"
# currency = "{args.currency}"
# redact = ["args.date_of_birth"]  # Passwords, keys and card numbers need no entry.
# undo = "your_module:refund"  # A Python function, an http(s) URL, "stripe" or "twilio".
"""

_COMMENTED_HEADER = re.compile(r"^[ \t]*#[# \t]*(\[tools\..*\])[ \t\r]*$", re.MULTILINE)


def draft_entry(name: str, usage: Usage, samples: Iterable[Mapping[str, Any]]) -> Draft:
    class_, why = guess_class(name, usage)
    keys = guess_keys(name, class_, samples)
    return {"tool": name, "actions": usage.actions, "class": class_, "why": why, "keys": keys}


def as_comments(entry: Draft) -> str:
    """Render a draft. Removing "# " gives TOML, and the lines with "## " stay comments."""
    class_, keys = entry["class"], entry["keys"]
    times = "once" if entry["actions"] == 1 else f"{entry['actions']:,} times"
    notes = [
        f"A draft: uncomment it to confirm it. Seen {times}.",
        f"Class {class_} is a guess: {entry['why']}.",
    ]
    if class_ == 0:
        notes.append("Be sure that it changes nothing: no undo ever covers a read.")
    if keys.get("amount_unit") == "major":
        notes.append('If the amount is in cents, amount_unit should be "minor".')
    lines = [_header(entry["tool"]), f"class = {class_}"]
    lines += [f"{key} = {_toml_value(value)}" for key, value in keys.items()]
    return "".join(["\n", *(f"## {n}\n" for n in notes), *(f"# {line}\n" for line in lines)])


def tools_drafted_in(text: str, names: Iterable[str]) -> set[str]:
    """Return which of the tools have a draft in the catalog's text."""
    headers = set(_COMMENTED_HEADER.findall(text))
    return {name for name in names if _header(name) in headers}


def _header(name: str) -> str:
    return f"[tools.{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _toml_value(name)}]"


def _toml_value(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    return '"' + "".join(map(_escape, value)) + '"'


def _escape(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    if character.isprintable():
        return character
    return f"\\u{ord(character):04X}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08X}"
