"""`amends.toml`: what each tool is, and how it is undone."""

import re
import tomllib
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import AfterValidator, BaseModel, Field, PlainValidator, StrictBool

from amends.domain.catalog.accounts import StripeAccounts, TwilioAccounts
from amends.domain.catalog.templates import Path, Template, TemplateList, parse_path
from amends.domain.errors import Misuse, explain_validation, quoted
from amends.domain.events.models import JSON_FIELDS, ActionRecorded, Class, Reversibility
from amends.domain.privacy.paths import has_secret_name, is_redacted, plain_path
from amends.domain.values.digests import digest_of
from amends.domain.values.times import Deadline, parse_duration

# The built-in compensators, each with the defaults for a tool that uses it.
BUILT_IN: dict[str, dict[str, object]] = {
    # An undo makes three requests, of 25 allowed a second. A refund can fail for 30 days.
    "stripe": {"idempotent": True, "rate": "8/s", "recheck": "30d"},
    # A carrier can take three days to report that a message was not delivered.
    "twilio": {"idempotent": False, "recheck": "3d"},
}

_FUNCTION = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_RATE = re.compile(r"(\d+(?:\.\d+)?) ?/ ?(s|m|min|h)", re.ASCII)


def is_url(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def _callable_address(address: str) -> str:
    if is_url(address):
        url = urlsplit(address)
        if url.hostname and url.port != 0:
            return address
    elif _FUNCTION.fullmatch(address):
        return address
    raise ValueError('should be a function such as "shop.billing:refund", or an http(s) URL')


def _undo_address(address: str) -> str:
    return address if address in BUILT_IN else _callable_address(address)


def _per_second(text: object) -> float:
    match = _RATE.fullmatch(text) if isinstance(text, str) else None
    if not match or not float(match[1]):
        raise ValueError(f'{quoted(text)} is not a rate such as "20/s" or "100/m"')
    return float(match[1]) / parse_duration(f"1{match[2]}").total_seconds()


def _positive_duration(text: object) -> timedelta:
    if not (span := parse_duration(text)):
        raise ValueError("should be longer than zero")
    return span


def _event_path(text: object) -> Path:
    field, *rest = parse_path(text)
    return "args" if field == "inputs" else field, *rest


def _redactable(text: object) -> Path:
    field, *rest = _event_path(text)
    is_data = field in (*JSON_FIELDS, "url", "subject") or (field == "inverse" and len(rest) > 1)
    if field in ("class", *ActionRecorded.model_fields) and not is_data:
        raise ValueError(f"the ledger needs {quoted(text)}, so it cannot be redacted")
    return field, *rest


def _with_other_subject(paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """The parser renames a `subject` that cannot be a customer, which must not hide it."""
    renamed = (("other_subject", *p[1:]) for p in paths if plain_path(p)[0] == "subject")
    return *paths, *renamed


def _template_or_list(given: object) -> Template:
    return TemplateList(given) if isinstance(given, list) else Template(given)


_Redactable = Annotated[Path, PlainValidator(_redactable)]
TemplateField = Annotated[Template, PlainValidator(Template)]


class Tool(BaseModel, extra="forbid", frozen=True):
    class_: Class = Field(alias="class", strict=True)
    reversibility: Reversibility | None = None
    pivot: StrictBool = False
    ref: TemplateField | None = None
    target: Annotated[Template, PlainValidator(_template_or_list)] | None = None
    subject: TemplateField | None = None
    amount: TemplateField | None = None
    amount_unit: Literal["major", "minor"] = "major"
    currency: TemplateField | None = None
    undoes: TemplateField | None = None
    window: Annotated[timedelta, PlainValidator(parse_duration)] | None = None
    redact: Annotated[tuple[_Redactable, ...], AfterValidator(_with_other_subject)] = ()
    keep: tuple[Annotated[Path, PlainValidator(_event_path)], ...] = ()

    undo: Annotated[str, AfterValidator(_undo_address)] | None = None
    inspect: Annotated[str, AfterValidator(_callable_address)] | None = None
    idempotent: StrictBool = True
    key_lifetime: Annotated[timedelta, PlainValidator(_positive_duration)] = timedelta(hours=24)
    timeout: Annotated[timedelta, PlainValidator(_positive_duration)] = timedelta(seconds=30)
    rate: Annotated[float, PlainValidator(_per_second)] | None = None
    recheck: Annotated[timedelta, PlainValidator(parse_duration)] | None = None
    undo_by: Literal["agent", "person"] = "agent"
    correction: TemplateField | None = None
    recipient: TemplateField | None = None
    opts_out: TemplateField | None = None

    approval: StrictBool = False
    hold: Annotated[timedelta, PlainValidator(_positive_duration)] | None = None
    run: Annotated[str, AfterValidator(_callable_address)] | None = None
    delay: Annotated[timedelta, PlainValidator(parse_duration)] = timedelta()
    replay: Literal["rerun", "recorded"] = "rerun"

    owner: str | None = None
    deadline: Annotated[Deadline, PlainValidator(Deadline.parse)] = Deadline(timedelta(days=1))
    survives: str | None = None

    @cached_property
    def event_defaults(self) -> list[tuple[str, object]]:
        window = None if self.window is None else self.window.total_seconds()
        flags = [("reversibility", self.reversibility), ("pivot", self.pivot or None)]
        return [item for item in (*flags, ("window_seconds", window)) if item[1] is not None]

    @cached_property
    def event_templates(self) -> list[tuple[str, Template]]:
        """Each event field with its template. The amount is last, because it needs the currency."""
        ids = {"external_ref": self.ref, "target": self.target, "subject": self.subject}
        money = {"currency": self.currency, "amount": self.amount}
        templates = ids | {"undoes_ref": self.undoes} | money
        return [(name, template) for name, template in templates.items() if template]

    @cached_property
    def template_paths(self) -> list[Path]:
        templates = [value for value in vars(self).values() if isinstance(value, Template)]
        return [path for template in templates for path in template.paths]

    @property
    def states_idempotent(self) -> bool:
        """Whether the catalog sets `idempotent` explicitly, so that nothing is assumed."""
        return "idempotent" in self.model_fields_set

    @property
    def has_compensator(self) -> bool:
        return self.undo is not None

    @property
    def addresses(self) -> dict[str, str]:
        named = {"undo": self.undo, "inspect": self.inspect, "run": self.run}
        return {key: address for key, address in named.items() if address}

    def redacts(self, field: str) -> bool:
        """Return whether the tool redacts the field, or any part of it."""
        return any(path[0] == field for path in self.redact)

    @property
    def can_be_polled(self) -> bool:
        """Whether amends can ask the provider for an undo's status."""
        return self.inspect is not None or self.undo in BUILT_IN

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_built_in_defaults(cls, entry: Any) -> Any:
        name = entry.get("undo") if isinstance(entry, dict) else None
        return BUILT_IN[name] | entry if isinstance(name, str) and name in BUILT_IN else entry

    @pydantic.model_validator(mode="after")
    def _has_consistent_keys(self) -> Self:
        if self.undo == "twilio" and self.idempotent:
            raise ValueError("idempotent cannot be true, since Twilio takes no idempotency key")
        if self.recheck and not self.can_be_polled:
            raise ValueError("recheck needs inspect, which is what checks the undo again")
        if self.delay and not self.run:
            raise ValueError("delay needs run, since only what amends runs can be delayed")
        if self.hold and self.hold <= self.delay:
            raise ValueError("hold should be longer than delay, or proposals lapse before they run")
        if not self.class_ and (self.approval or self.replay == "recorded"):
            raise ValueError("approval and replay are for writes, and class 0 is never stopped")
        if self.run and self.redacts("args"):
            raise ValueError("run needs the args that redact removes")
        if self.replay == "recorded" and self.redacts("result"):
            raise ValueError("replay needs the result that redact removes")
        return self

    @pydantic.model_validator(mode="after")
    def _copies_nothing_redacted(self) -> Self:
        for path in self.keep:
            if is_redacted(path, self.redact):
                raise ValueError(f"keep names {'.'.join(path)}, which redact removes")
        for key, template in vars(self).items():
            for path in template.paths if isinstance(template, Template) else ():
                if is_redacted(path, self.redact):
                    raise ValueError(f"{key} reads {'.'.join(path)}, which redact removes")
                if has_secret_name(path) and not is_redacted(path, self.keep):
                    raise ValueError(
                        f"{key} reads {'.'.join(path)}, which is redacted for its name. "
                        f'To store it, add keep = ["{".".join(path)}"]'
                    )
        return self


# Used for a tool that the catalog lacks. Class 0 never raises an action's own class.
UNLISTED_TOOL = Tool.model_validate({"class": 0})


class Gate(BaseModel, extra="forbid", frozen=True):
    require_undo: StrictBool = False
    freeze_worse: StrictBool = False


class Catalog(BaseModel, extra="forbid", frozen=True):
    tools: dict[str, Tool] = {}
    gate: Gate = Gate()
    stripe: StripeAccounts = StripeAccounts()
    twilio: TwilioAccounts = TwilioAccounts()
    _entries: dict[str, Any] = {}
    _digest: str = ""

    @classmethod
    def parse(cls, text: str, name: str = "the catalog") -> "Catalog":
        try:
            catalog = cls.model_validate(entries := tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise Misuse(f"{name} is not valid TOML: {error}") from None
        except pydantic.ValidationError as error:
            raise Misuse(f"{name} has a mistake: {explain_validation(error)}") from None
        catalog._entries, catalog._digest = entries, digest_of([entries])
        return catalog

    @property
    def entries(self) -> dict[str, Any]:
        """The tables as they are in the file."""
        return self._entries

    @property
    def digest(self) -> str:
        """A hash that is the same for two files that differ only in comments and order."""
        return self._digest

    @property
    def has_expiring_holds(self) -> bool:
        return any(tool.hold for tool in self.tools.values())

    @cached_property
    def names_subjects(self) -> bool:
        """If so, a trace's user is not a subject, or one customer could go by two ids."""
        return any(tool.subject for tool in self.tools.values())

    def tool(self, name: str | None) -> Tool:
        return self.tools.get(name or "", UNLISTED_TOOL)
