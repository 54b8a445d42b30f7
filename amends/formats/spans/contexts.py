"""What a span passes on to its descendants: the conversation, user, agent, model and version."""

from pydantic.alias_generators import to_camel

from amends.domain import bounds
from amends.formats.spans.dialects import DIALECTS
from amends.formats.spans.payloads import as_object
from amends.formats.spans.shapes import Attributes

Context = dict[str, str]

# The names in a context that give each field, best first.
FIELDS = {
    "call_id": ("conversation", "session", "thread", "trace"),
    "subject": ("user",),
    "agent_id": ("agent", "service"),
    "model": ("model",),
    "prompt_version": ("prompt", "version", "release"),
}
# The names that users and frameworks give to the same things in their own metadata.
_IN_METADATA = {
    "thread": ("conversation_id", "session_id", "thread_id"),
    "user": ("user_id",),
    "agent": ("agent_id", "lc_agent_name"),
    "model": ("ls_model_name",),
    "prompt": ("prompt_version", "lc_hub_commit_hash"),
    "release": ("revision_id",),
}

_METADATA = [prefix for dialect in DIALECTS for prefix in dialect.metadata]
_MEMBERS = {
    spelling: name
    for name, members in _IN_METADATA.items()
    for member in members
    for spelling in (member, to_camel(member))
}
# Each attribute's name in a context, best first.
_NAMES = {
    key: name for dialect in DIALECTS for name, keys in dialect.context.items() for key in keys
} | {f"{prefix}.{member}": name for prefix in _METADATA for member, name in _MEMBERS.items()}
_RANKS = {key: rank for rank, key in enumerate(_NAMES)}


def context_of(attributes: Attributes) -> Context:
    """An overlong value is cut, but stays too long for an id."""
    found = Attributes((key, value) for key, value in attributes.items() if key in _NAMES)
    for prefix in filter(attributes.get, _METADATA):
        members = as_object(attributes[prefix])
        found |= {f"{prefix}.{name}": members[name] for name in members.keys() & _MEMBERS.keys()}
    return {
        _NAMES[key]: _unquoted(text)[: bounds.ID_CHARS + 1]
        for key in sorted(found, key=_RANKS.__getitem__, reverse=True)
        if (text := found.text(key))
    }


def inherited_fields(context: Context) -> dict[str, str]:
    return {
        field: context[name]
        for field, names in FIELDS.items()
        for name in reversed(names)
        if context.get(name)
    }


def _unquoted(text: str) -> str:
    """Langfuse's SDKs write each value of the metadata as JSON."""
    return text[1:-1] if text[0] == text[-1] == '"' else text
