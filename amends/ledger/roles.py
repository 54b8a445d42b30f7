"""The jobs that workers do."""

from enum import StrEnum


class Role(StrEnum):
    PROJECTOR = "projector"
    INDEXER = "indexer"
    INTAKE = "intake"
    ORPHANS = "orphans"
    COMPENSATOR = "compensator"


STREAM_ROLES = (Role.PROJECTOR, Role.INDEXER, Role.INTAKE, Role.ORPHANS)
