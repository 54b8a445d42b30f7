"""The base classes of the messages that amends writes to its log."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values, which are not validated."""
        return self.model_copy(update=changes)


class Versioned(Frozen):
    """A whole record of the log, as opposed to a part of one."""

    amends_version: Literal[1] = 1
