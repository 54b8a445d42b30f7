"""The jobs that workers do."""

from enum import StrEnum


class Role(StrEnum):
    PROJECTOR = "projector"
    DECIDER = "decider"
    COMPENSATOR = "compensator"


STREAM_ROLES = (Role.PROJECTOR, Role.DECIDER)
