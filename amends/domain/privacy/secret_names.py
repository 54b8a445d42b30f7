"""What is secret for every tool: values under an unmistakable name, and credentials in text."""

import re
from collections.abc import Callable
from functools import cache, lru_cache

REDACTED = "[redacted]"

# Names are matched as lower-case words joined by `_`. Most may have more words in front, as
# `new_password` and `x_api_key` do. None may have more behind, so `card_number_last4` is ordinary.
_SECRET_NAME = re.compile(
    r"""
    (passwords?|passwd|passphrase|(^|_)pass_(word|phrase))(_(\d|confirm|confirmation|again))?$
    | api_?(keys?|secret|token)$
    | (^|_)(
        (secret|private|secret_?access)_?key
        | (client|webhook|signing)_?secret | (access|refresh|auth|bearer)_?token
        | (credit|debit)?card_?(numbers?|num|no) | cc_?(number|num)
        | (card)?cv[cv](_2|_code|_number)? | card_?(security|verification)_?(code|value)
    )$
    | ^((x|http|proxy|headers?)_)*authori[sz]ation(_header)?$
    """,
    re.VERBOSE,
)
_HARMLESS_NAME = re.compile(r"(^|_)(masked|last_4|(loyalty|library|membership|sim|id)_card)_")
_CARD_NAME = re.compile(r"(^|_)(credit|debit)?cards?(_details|_info)?$")
_CARD_NUMBER = re.compile(r"\d([ -]?\d){12,18}", re.ASCII)
_CARD_CODE = re.compile(r"cv[cv]2?|security.?code", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_NAME_CHARS = 100

# Any text that contains a secret matches this, once it is in lower case and without separators.
_HINTS = r"""(?x)
    passw | passphrase | apikey | privatekey | (api|client|webhook|signing)secret
    | secret(access)?key | (api|access|refresh|auth)token | authori[sz]ation | bearer
    | ccnum | cv[cv] | card(s|details|info)?([\\"':=\#\[<>\s]|\\[rt]|%5[bf])*(n|secur|verif|\d|\{)
    | card\\*"\s*[,}] | securitycode  # An object that is a card by its members.
    | :[/\\]{2,}[^/@"]*:[^@"]*@  # A URL with a password.
    | \\u00[2-7]  # A JSON escape, which may hide any of the others.
"""
_TO_LOWER_ASCII = bytes(range(128)).lower() + b"?" * 128

_BEARER = re.compile(
    r"(?:\b|(?<=\\n))bearer(?::?[ \t]++|%20)(?:token:?[ \t]++)?(?:\\*+[\"'<])?"
    r"(?P<value>(?:[\w.~+/|%-]|:(?=\w)){6,}+=*+)"
    r"(?!(?<==)\\*[\"']?[\w\[])",  # Not a parameter, as in `Bearer error="expired"`.
    re.IGNORECASE | re.ASCII,
)
_URL_PASSWORD = re.compile(
    r"""://[^\s/:@"'\[]*+:(?!\d{1,5}[/?\#])  # Not a port.
    (?P<value>
        (?:[^\s/@"']++(?=@) | [^\s@"']{1,100}+)
        (?:@(?![\w-]++[.:][\w.:-]++/)[^\s@"'?,;]{0,100}+){0,4}  # An `@` that no plain host follows.
    )@""",
    re.ASCII | re.VERBOSE,
)
_XML_ELEMENT = re.compile(
    r"<(?:[\w.-]++:)?(?P<name>[\w.-]{3,100}+)(?:\s[^<>]*+)?>\s*+"
    r"(?:<!\[CDATA\[(?P<data>.{1,200}?)\]\]>|(?P<text>[^<]++))\s*+</",
    re.ASCII | re.DOTALL,
)
_OPTION = re.compile(r"--(?!no-|ask-)[\w-]{3,100}+", re.ASCII)
_OPTION_WITH_VALUE = re.compile(
    rf"(?<![\w-])(?P<name>{_OPTION.pattern})[ \t]++(?!-|(?:is|to|or|and|flag|option|argument)\s)"
    r"""(?:"(?P<double>[^"]++)|'(?P<single>[^']++)|(?P<bare>[^\s"']++))""",
    re.ASCII,
)
# As in "card 4242 4242 4242 4242", or in the repr of an object that contains a card.
_CARD_IN_TEXT = re.compile(
    r"card[\\\"':=#{<> ]++(?:number[\\\"':=> ]++)?(?P<value>[2-6]\d{3}(?:[ -]?\d){9,15})\b",
    re.IGNORECASE | re.ASCII,
)
# A name and what joins it to its value, in a query, a header, a repr, or JSON that is broken.
_NAME_IN_TEXT = re.compile(
    r"(?<![\w.%\[\]-])(?P<name>(?i:api key|[\w.%\[\]-]{3,100}+))(?: provided)?"
    r"(?P<quote>\\*+[\"'])?[ \t]*+(?P<sign>=>?|:)[ \t]*+",
    re.ASCII,
)
_VALUE_IN_TEXT = re.compile(
    r"""
    b?(?P<quote>\\{0,7}+["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|.))*+)
    | (?P<scheme>(?:basic|bearer|token|bot|apikey)(?:[ ]++|%20|\+))?
      (?P<bare>\d{4}(?:[ ]\d{3,6}){2,4}\b | \[redacted\] | [^\s&,;"'\\<>(){}\[\]]++)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAME_IN_BROKEN_RECORD = re.compile(
    r"""(?P<tool>"tool"\s*+:\s*+")?(?<![\w.-])[\w.-]{3,100}+(?=\\*+["']|\s*+[:=]|[\0-\x1f])""",
    re.ASCII,
)
_LIKELY_CARD_NUMBER = re.compile(r"(?<![\w.-])[2-6]\d{3}([ -]?)\d{4}(\1\d{3,4}){2}\b(?![.-])")
_PROSE = re.compile(r"[A-Z]?[a-z]{1,15}[.!?:]*|https?://.*")
_NO_VALUE = frozenset({"", REDACTED, "null", "None", "true", "True", "false", "False"})

# Receives the name and the value of each secret that is removed.
Collector = Callable[[str, str], object]


def may_hold_secret(raw: bytes) -> bool:
    """Check JSON or text quickly, which spares most events a search. May wrongly return True."""
    return _has_hint()(raw.translate(_TO_LOWER_ASCII, b" _-."))


@cache
def _has_hint() -> Callable[[bytes], bool]:
    """Use pydantic's regex engine, which is far faster than `re`: this runs for every event."""
    from pydantic_core import SchemaValidator, core_schema  # Imported late, because it is slow.

    return SchemaValidator(core_schema.str_schema(pattern=_HINTS)).isinstance_python


def is_secret_name(name: str, parent: str = "") -> bool:
    """`parent` names the object that contains the field: a `number` is secret in a `card`."""
    return _is_secret_name(name[-_NAME_CHARS:], parent[-_NAME_CHARS:])


@lru_cache(maxsize=4096)
def _is_secret_name(name: str, parent: str) -> bool:
    if not may_hold_secret(f"{parent}.{name}".encode(errors="replace")):
        return False
    words = _words(name)
    if _CARD_NAME.search(_words(parent)):
        words = f"{_words(parent).partition('card')[0]}card_{words}"
    last_step = _words(name.rpartition(".")[2])  # Exports flatten `headers.authorization`.
    is_secret = _SECRET_NAME.search(words) or _SECRET_NAME.search(last_step)
    return bool(is_secret) and not _HARMLESS_NAME.search(words)


def is_card_number(name: str, value: object) -> bool:
    """A field named `card` may be an id or a brand. It is secret only if it is the number."""
    return bool(_CARD_NUMBER.fullmatch(str(value)) and _CARD_NAME.search(_words(name)))


def is_card(members: dict[str, object]) -> bool:
    """Return whether an object's members show that it is a payment card, whatever its name."""
    kind = members.get("type") or members.get("object")
    is_typed = isinstance(kind, str) and _CARD_NAME.match(_words(kind[:_NAME_CHARS]))
    if "number" not in members:
        return bool(is_typed)
    has_code = any(_CARD_CODE.fullmatch(name) for name in members)
    return bool((is_typed or has_code) and _CARD_NUMBER.fullmatch(str(members["number"])))


def is_secret_option(argument: object) -> bool:
    """Recognise an option such as `--password` in a command's list of arguments."""
    return (
        isinstance(argument, str) and bool(_OPTION.fullmatch(argument)) and is_secret_name(argument)
    )


def text_without_secrets(text: str, collect: Collector = lambda name, value: None) -> str:
    """Redact bearer tokens, the passwords of URLs, and values that follow a secret name."""
    if not may_hold_secret(text.encode(errors="replace")):
        return text
    pieces, kept_to = [], 0
    for name, start, end in sorted(_secrets_in(text), key=lambda secret: secret[1]):
        if start >= kept_to:
            collect(name, text[start:end])
            pieces += [text[kept_to:start], REDACTED]
        kept_to = max(kept_to, end)
    return "".join([*pieces, text[kept_to:]])


def text_before_secrets(text: str) -> str:
    """Cut a record that cannot be parsed at the first sign of a secret.

    In such a record, neither the end of a value nor its name can be determined.
    """
    starts = [card.start()] if (card := _LIKELY_CARD_NUMBER.search(text)) else []
    if may_hold_secret(text.encode(errors="replace")):
        starts += [start for _, start, _ in _secrets_in(text)]
        names = _NAME_IN_BROKEN_RECORD.finditer(text)
        starts += [name.end() for name in names if not name["tool"] and is_secret_name(name[0])]
    return text[: min(starts)] + REDACTED if starts else text


def _secrets_in(text: str) -> list[tuple[str, int, int]]:
    """Return the name, start and end of each secret. They may overlap."""
    secrets = [
        ("password", *match.span("value"))
        for match in _URL_PASSWORD.finditer(text)
        if match["value"] != REDACTED
    ]
    for match in _BEARER.finditer(text):
        if not _PROSE.fullmatch(token := match["value"].rstrip(".")):
            secrets.append(("bearer", match.start("value"), match.start("value") + len(token)))
    secrets += [("card_number", *match.span("value")) for match in _CARD_IN_TEXT.finditer(text)]
    for match in (*_XML_ELEMENT.finditer(text), *_OPTION_WITH_VALUE.finditer(text)):
        value_group = match.lastindex or 0
        if is_secret_name(match["name"]) and match[value_group].strip() not in _NO_VALUE:
            secrets.append((match["name"].lstrip("-"), *match.span(value_group)))
    at = 0
    while named := _NAME_IN_TEXT.search(text, at):
        at, name = named.end(), re.sub("%5[BDF]", "_", named["name"], flags=re.IGNORECASE)
        if not (is_secret_name(name) and (value := _VALUE_IN_TEXT.match(text, at))):
            continue
        part = "quoted" if value["quote"] else "bare"
        # As in "Reset your password: click here", where the colon ends a sentence's clause.
        may_be_prose = named["sign"] == ":" and not (named["quote"] or value["quote"])
        is_prose = may_be_prose and not value["scheme"] and _PROSE.fullmatch(value[part])
        is_empty = named[0].endswith("= ") and not named[0].endswith(" = ")  # `password= user=ana`
        if not (is_prose or is_empty or value[part] in _NO_VALUE):
            secrets.append((name, *value.span(part)))
            at = value.end()
    return secrets


def _words(name: str) -> str:
    return "_".join(_WORD.findall(name)).lower()
