"""The key that signs checkpoints: the operator's, or else one that is made on first use."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from amends.app.settings import Settings
from amends.domain.errors import Misuse

_SETTING = "AMENDS_CHECKPOINT_KEY_FILE"


def signing_key(settings: Settings) -> Ed25519PrivateKey:
    path = settings.checkpoint_key_file or settings.data / f"{settings.prefix}.checkpoint.pem"
    try:
        if not (settings.checkpoint_key_file or path.exists()):
            _create(path)
        pem = path.read_bytes()
    except OSError as error:
        raise Misuse(
            f"Cannot use {path} as the key for checkpoints: {error.strerror}. Set {_SETTING}."
        ) from None
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        if isinstance(key := serialization.load_pem_private_key(pem, None), Ed25519PrivateKey):
            return key
    raise Misuse(
        f"{path} should be an Ed25519 private key in PEM format, with no passphrase. Make one with "
        f"`openssl genpkey -algorithm ed25519`, and name its file in {_SETTING}."
    )


def _create(path: Path) -> None:
    """Only its owner may read the file, and no process sees it half written."""
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
        draft.write(pem)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Another process created the key first.
            path.hardlink_to(draft.name)
