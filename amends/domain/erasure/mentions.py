"""Tells whose a reject is. Its bytes may be anything, so this goes by the values in them."""

import json
import re
from collections.abc import Collection, Container

from amends.domain.actions.action import Key

_IS = r'\\?"\s*:\s*\\?"?'
_VALUE = rf'{_IS}([^"\\,}}\]]+)'
_TENANT = re.compile(f"tenant_?[iI]d{_VALUE}")
_ACTION = re.compile(f"(?:action|decision|effect)_?[iI]d{_VALUE}")
_CALL = re.compile(f"(?:call|conversation|session|run)_?[iI]d{_VALUE}")


def action_in(raw: bytes) -> Key | None:
    text = raw.decode(errors="replace")
    action, tenant = _ACTION.search(text), _TENANT.search(text)
    return Key(tenant[1] if tenant else "default", action[1]) if action else None


def subject_pattern(subject: str, fields: Collection[str]) -> re.Pattern[str]:
    """Match the subject as a whole value. A number could be anything, such as an amount, so that
    must be the value of one of the `fields`."""
    spellings = {subject}
    for _ in range(2):  # JSON may be inside a string of JSON.
        spellings |= {json.dumps(s, ensure_ascii=a)[1:-1] for s in spellings for a in (True, False)}
    names, values = ("|".join(map(re.escape, each)) for each in (fields, spellings))
    before = rf'"(?:{names}){_IS}' if subject.isdecimal() else r"""(?:^|["',;=\t\n\[])\s*"""
    return re.compile(rf"""{before}(?:{values})\s*(?:$|["',;&\t\n\]}}]|\\+")""")


def mentions(
    raw: bytes,
    tenant: str,
    subject: re.Pattern[str],
    actions: Container[Key],
    calls: Container[str],
) -> bool:
    """Whether it names one of the actions or calls, or has the subject."""
    text = raw.decode(errors="replace")
    if (named := _TENANT.search(text)) and named[1] != tenant:
        return False
    if any(Key(tenant, name) in actions for name in _ACTION.findall(text)):
        return True
    return any(call in calls for call in _CALL.findall(text)) or bool(subject.search(text))
