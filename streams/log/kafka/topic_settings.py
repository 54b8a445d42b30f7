"""The settings that amends needs of a Kafka topic."""

from collections.abc import Mapping
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.offsets import CRITICAL_TOPICS, Topic

# Enough for a reject that carries the largest event in base64, and is then encrypted.
MESSAGE_BYTES = 2 * bounds.EVENT_BYTES
HEADER_BYTES = 1024  # Kafka's maximum applies to a batch with its headers.
_EVENT_BATCH_BYTES = 3 * bounds.EVENT_BYTES // 2  # Encryption adds a third.
KEY_FILE_SECONDS = 1  # How long a broker keeps a file of keys that compaction has replaced.

CLOCK, _CLEANUP, _SIZE = "message.timestamp.type", "cleanup.policy", "max.message.bytes"
_NO_DATA_LOSS = {
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "unclean.leader.election.enable": "false",
}
# The settings of a topic that amends creates.
DEFAULTS = {_CLEANUP: "delete", **_NO_DATA_LOSS, CLOCK: "LogAppendTime", _SIZE: str(MESSAGE_BYTES)}
FOR_FACTS = dict.fromkeys(("retention.ms", "segment.ms"), str(15 * 60 * 1000))
FOR_KEYS = {
    _CLEANUP: "compact",
    "segment.ms": "10000",
    "min.cleanable.dirty.ratio": "0",
    "min.compaction.lag.ms": "0",
    "file.delete.delay.ms": str(1000 * KEY_FILE_SECONDS),
}

# These topics must have no retention and only one partition.
MUST_KEEP = (*CRITICAL_TOPICS, Topic.CHECKSUMS, Topic.CHECKPOINTS)

_NEEDED_FOR_KEYS = {_CLEANUP: "compact", "unclean.leader.election.enable": "false"}
_HARM = {
    _CLEANUP: "is compacted, which deletes all but the last event with each key",
    **dict.fromkeys(_NO_DATA_LOSS, "could lose records"),
    CLOCK: "lets producers' clocks decide which record is the later",
    _SIZE: "cannot take the largest record",
}


class TopicSettings(NamedTuple):
    in_force: Mapping[str, str]
    own: dict[str, str]  # Set on the topic itself. The others are the broker's defaults.

    @property
    def min_in_sync(self) -> int:
        return int(self.in_force.get("min.insync.replicas", 1))

    def required_changes(self, topic: Topic, keep_all: bool = False) -> dict[str, str]:
        """Return the settings that must change, each with its right value.

        An unreported setting counts as right, because Redpanda has no unclean elections. A
        retention set on a topic of agents' events is accepted, unless `keep_all`.
        """
        if topic is Topic.KEYS:
            return {k: v for k, v in _NEEDED_FOR_KEYS.items() if self.in_force.get(k, v) != v}
        needs = {}
        for key, wanted in DEFAULTS.items():
            value_now = self.in_force.get(key, wanted)
            if key == _SIZE:
                is_large = topic in (Topic.HOLDS, Topic.REJECTS)
                is_right = int(value_now) >= (MESSAGE_BYTES if is_large else _EVENT_BATCH_BYTES)
            elif key in _NO_DATA_LOSS:
                is_chosen = key in self.own and not (keep_all or topic in MUST_KEEP)
                is_right = value_now.lower() == wanted or is_chosen
            else:
                is_right = value_now == wanted or (key == CLOCK and key in self.own)
            if not is_right:
                needs[key] = wanted
        return needs

    def may_fix(self, needs: Mapping[str, str]) -> bool:
        """Never override a setting made on the topic, or hide that the topic has been compacted."""
        return _CLEANUP not in needs and not needs.keys() & self.own.keys()

    def refusal(self, name: str, needs: Mapping[str, str]) -> str:
        harms = ", and ".join(dict.fromkeys(_HARM[key] for key in needs))
        if needs.get(_CLEANUP) == "compact":
            harms = "is not compacted, so it could lose keys, and would keep destroyed ones"
        changes = ",".join(f"{key}={value}" for key, value in needs.items())
        text = (
            f"The topic {name} {harms}. It needs {changes}. Run `kafka-configs.sh "
            f"--bootstrap-server BROKER --alter --topic {name} --add-config {changes}`."
        )
        if needs.get(_CLEANUP) == "delete":
            text += " That brings back no event that compaction has deleted."
        return text
