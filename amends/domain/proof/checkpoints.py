"""A checkpoint's text, in the format of https://c2sp.org/tlog-checkpoint.

The origin, the size and the root are followed by extension lines: the signer's key, and then the
end and the root of each partition. Those name the place even if the leaves have been rewritten.
"""

import re
from base64 import b64encode
from typing import NamedTuple, Self

from amends.domain.offsets import Partition
from amends.domain.proof.leaves import PARTITION_PATTERN, Leaves, partition_named
from amends.domain.proof.notes import VerifierKey

_HASH, _NUMBER = "[A-Za-z0-9+/]{43}=", "[0-9]{1,14}"
_HEAD = re.compile(rf".+\n({_NUMBER})\n({_HASH})\nkey (\S+)\n")
_PARTITION = re.compile(rf"({PARTITION_PATTERN}) ({_NUMBER}) ({_HASH})")


class Checkpoint(NamedTuple):
    key: VerifierKey
    size: int
    root: str
    ends: dict[Partition, int]
    roots: dict[Partition, str]

    @classmethod
    def of(cls, leaves: Leaves, key: VerifierKey) -> Self:
        ends = {partition: leaves.end(partition) for partition in sorted(leaves.trees)}
        roots = {
            partition: b64encode(leaves.trees[partition].root()).decode() for partition in ends
        }
        return cls(key, leaves.tree.size, b64encode(leaves.tree.root()).decode(), ends, roots)

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (head := _HEAD.match(text)):
            raise ValueError("it does not begin with an origin, a size, a root and a key")
        ends, roots = {}, {}
        for number, line in enumerate(text[head.end() :].splitlines(), 5):
            if not (match := _PARTITION.fullmatch(line)):
                raise ValueError(f"line {number} is not a partition, its end and its root")
            partition = partition_named(match[1])
            ends[partition], roots[partition] = int(match[2]), match[3]
        return cls(VerifierKey.parse(head[3]), int(head[1]), head[2], ends, roots)

    def __str__(self) -> str:
        lines = [self.key.name, self.size, self.root, f"key {self.key}"]
        lines += [f"{p} {end} {self.roots[p]}" for p, end in self.ends.items()]
        return "".join(f"{line}\n" for line in lines)
