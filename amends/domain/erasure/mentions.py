"""Tells whose a reject is. Its bytes may be anything, so this goes by the values in them."""

import re
from collections.abc import Container

from amends.domain.actions.action import Key

_STRING = r'\\?"\s*:\s*\\?"?([^"\\,}\]]+)'
_TENANT = re.compile(f"tenant_?[iI]d{_STRING}")
_ACTION = re.compile(f"(?:action|decision|effect)_?[iI]d{_STRING}")
_CALL = re.compile(f"(?:call|conversation|session|run)_?[iI]d{_STRING}")


def action_in(raw: bytes) -> Key | None:
    text = raw.decode(errors="replace")
    action, tenant = _ACTION.search(text), _TENANT.search(text)
    return Key(tenant[1] if tenant else "default", action[1]) if action else None


def mentions(
    raw: bytes, tenant: str, subject: str, actions: Container[Key], calls: Container[str]
) -> bool:
    """Whether it names one of the actions or calls, or has the subject as a whole value."""
    text = raw.decode(errors="replace")
    if (named := _TENANT.search(text)) and named[1] != tenant:
        return False
    if any(Key(tenant, name) in actions for name in _ACTION.findall(text)):
        return True
    value = rf"""(?:^|["',;=\t\n\[]|":)\s*{re.escape(subject)}\s*(?:$|["',;&\t\n\]}}\\])"""
    return any(call in calls for call in _CALL.findall(text)) or bool(re.search(value, text))
