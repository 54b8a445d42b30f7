"""The tree and the note are the standard ones."""

from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from amends.domain.erasure.placeholders import placeholder
from amends.domain.offsets import Partition, Span, Topic
from amends.domain.proof.checkpoints import Checkpoint
from amends.domain.proof.leaves import Leaf, LeafHasher, Leaves, encode_entry, read_entry
from amends.domain.proof.merkle import Tree
from amends.domain.proof.notes import Note, VerifierKey

ACTIONS = Partition(Topic.ACTIONS)
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))

# The example in the documentation of Go's golang.org/x/mod/sumdb/note.
GO_KEY = "PeterNeumann+c74f20a3+ARpc2QcUPDhMQegwxbzhKqiBfsVkmqq/LDE4izWy10TW"
GO_NOTE = (
    "If you think cryptography is the answer to your problem,\n"
    "then you don't know what your problem is.\n\n"
    "— PeterNeumann x08go/ZJkuBS9UG/SffcvIAQxVBtiFupLLr8pAcElZInNIuGUgYN1FFYC2pZSNXgKvqfqdngotpRZ"
    "b6KE6RyyBwJnAM=\n"
)


def rfc_6962_root(leaves):
    if len(leaves) < 2:
        return sha256(b"".join(b"\0" + leaf for leaf in leaves)).digest()
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\1" + rfc_6962_root(leaves[:split]) + rfc_6962_root(leaves[split:])).digest()


def test_the_tree_has_the_root_that_rfc_6962_defines():
    tree, leaves = Tree(), [b"%d" % n for n in range(70)]

    for size, leaf in enumerate(leaves):
        assert (tree.size, tree.root()) == (size, rfc_6962_root(leaves[:size]))
        tree.add(leaf)


def test_a_note_that_go_signed_is_read_and_a_changed_one_is_not_signed():
    key, note = VerifierKey.parse(GO_KEY), Note.parse(GO_NOTE)

    assert (note.is_signed_by(key), str(note)) == (True, GO_NOTE)
    assert Note.parse(GO_NOTE.replace("\n", "\r\n").strip()).is_signed_by(key)
    assert not Note.parse(GO_NOTE.replace("don't", "do")).is_signed_by(key)
    assert not note.is_signed_by(VerifierKey.of(KEY))


@pytest.mark.parametrize("text", ["", GO_KEY[:-1], GO_KEY.replace("c74f", "0000"), f"a {GO_KEY}"])
def test_a_wrong_key_is_refused(text):
    with pytest.raises(ValueError, match="not an Ed25519 verifier key"):
        VerifierKey.parse(text)


def test_a_leaf_and_a_checkpoint_keep_their_bytes():
    """A change here would fail every checkpoint that anyone has kept."""
    hasher, leaves = LeafHasher(Span(ACTIONS, 0, 2)), Leaves()
    hasher.add(1, 1000, placeholder(ACTIONS.topic, b'{"tool":"pay","args":{"name":"Ann"}}'))
    leaves.add(hasher.leaf())
    checkpoint = Checkpoint.of(leaves, VerifierKey.of(KEY))

    personal = sha256(b'{"args":{"name":"Ann"}}').hexdigest().encode()
    digest = sha256(b'{"tool":"pay","amends_erased":"%b"}' % personal).digest()
    hashed = sha256((1).to_bytes(8) + (1000).to_bytes(8) + digest).hexdigest().encode()
    assert encode_entry(hasher.leaf()) == (
        b'{"type":"leaf","amends_version":1,"at":"actions/0","start":0,"end":2,"records":1,'
        b'"sha256":"%b"}' % hashed
    )
    assert str(Note.sign(str(checkpoint), KEY)) == (
        "amends/56475aa75463474c\n"
        "1\n"
        "QWecZ/47hpdC6/bYbVXEa7aYAmmpdBRZXMJcA7Veu1U=\n"
        "key amends/56475aa75463474c+b06cb0b3+AQOhB7/zzhC+HXDdGOdLwJln5NYwm6UNXx3chmQSVTG4\n"
        "actions/0 2 QWecZ/47hpdC6/bYbVXEa7aYAmmpdBRZXMJcA7Veu1U=\n"
        "\n"
        "— amends/56475aa75463474c sGywsxSlzeP8FM/hn3YJkk3GXxHGaqTleYovpdtnqsjeoxUUuFqRowQE0PSb"
        "jxMyHokLmtgtdoJBuIYxG9D8SOSiLQs=\n"
    )
    assert Checkpoint.parse(str(checkpoint)) == checkpoint


def test_of_racing_leaves_the_first_counts_and_a_damaged_one_does_not():
    leaves, spans = Leaves(), [(0, 5), (0, 9), (9, 12), (5, 5), (5, 12)]

    counted = [leaves.add(Leaf(1, "actions/0", *span, 1, "")) for span in spans]

    assert counted == [True, False, False, False, True]
    assert [leaves.boundary(ACTIONS, n) for n in (0, 4, 5, 11, 12, 99)] == [0, 0, 5, 5, 12, 12]
    assert [read_entry(raw) for raw in (b"", b"\xff", b'{"type":"leaf"}')] == [None] * 3
