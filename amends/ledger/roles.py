"""The jobs that workers do."""

from enum import StrEnum


class Role(StrEnum):
    PROJECTOR = "projector"
    INTAKE = "intake"
    ORPHANS = "orphans"
    COMPENSATOR = "compensator"


STREAM_ROLES = (Role.PROJECTOR, Role.INTAKE, Role.ORPHANS)
