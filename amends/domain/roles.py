"""The jobs that workers do, and the topics that each reads."""

from enum import StrEnum

from amends.domain.offsets import FACT_TOPICS, PROJECTED_TOPICS, Offsets, Topic


class Role(StrEnum):
    PROJECTOR = "projector"
    DECIDER = "decider"
    COMPENSATOR = "compensator"


STREAM_ROLES = (Role.PROJECTOR, Role.DECIDER)
_TOPICS = {
    Role.PROJECTOR: PROJECTED_TOPICS,
    Role.DECIDER: (*FACT_TOPICS, Topic.DECISIONS),
    Role.COMPENSATOR: (Topic.DECISIONS,),
}


def ends_read_by(role: Role, ends: Offsets) -> Offsets:
    return {partition: end for partition, end in ends.items() if partition.topic in _TOPICS[role]}
