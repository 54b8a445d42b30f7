"""The Merkle tree of RFC 6962, section 2.1."""

from hashlib import sha256


class Tree:
    """Keeps only the roots of its complete subtrees, so it stays small however it grows."""

    def __init__(self) -> None:
        self.size = 0
        self._subtrees: list[bytes] = []

    def add(self, leaf: bytes) -> None:
        node, carries = sha256(b"\0" + leaf).digest(), self.size
        while carries & 1:
            node, carries = _parent(self._subtrees.pop(), node), carries >> 1
        self._subtrees.append(node)
        self.size += 1

    def root(self) -> bytes:
        *rest, node = self._subtrees or [sha256().digest()]
        for left in reversed(rest):
            node = _parent(left, node)
        return node


def _parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()
