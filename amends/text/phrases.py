"""Formats values for the command line and the console."""

from collections.abc import Mapping

from amends.domain.values import exact_json

CLASSES = ("read", "soft write", "hard write", "money", "message", "legal")
STEPS = {
    "reverse": "by the tool's compensator",
    "compensate": "made good by the tool's compensator",
    "cancel": "before it completes",
    "execute": "amends runs it",
    "permit": "its agent may run it once",
    "review": "goes to a person",
    "refuse": "refused, and shown to a person",
    "wait": "until another outcome is known",
    "record": "needs no call",
    "none": "under way, or with a person already",
}


def cell_text(value: object) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else exact_json.as_text(value)
    is_quoted_scalar = not isinstance(value, str) and text.startswith('"')
    return text[1:-1] if is_quoted_scalar else text


def count(number: int, noun: str) -> str:
    return f"{number:,} {plural(number, noun)}"


def plural(number: int, noun: str) -> str:
    return noun if number == 1 else f"{noun}s"


def count_new(number: int | None) -> str:
    return "an unknown number of new ones" if number is None else f"{number:,} new"


def money(amounts: Mapping[str, str]) -> str:
    return ", ".join(f"{total} {name}".removesuffix(" null") for name, total in amounts.items())


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in counts.items()) or "none"


def class_name(class_: int | None) -> str:
    return "unclassified" if class_ is None else f"{class_} {CLASSES[class_]}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    units = ((86_400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((pair for pair in units if abs(seconds) >= 2 * pair[0]), (1, "s"))
    return f"{seconds / size:.1f} {unit}"
