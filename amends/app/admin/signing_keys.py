"""The key that signs checkpoints: the operator's, or else one that is made on first use."""

from contextlib import suppress

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from amends.app.admin import key_files
from amends.app.settings import Settings
from amends.domain.errors import Misuse

_SETTING = "AMENDS_CHECKPOINT_KEY_FILE"


def signing_key(settings: Settings) -> Ed25519PrivateKey:
    path = settings.checkpoint_key_file or settings.data / f"{settings.prefix}.checkpoint.pem"
    try:
        if not (settings.checkpoint_key_file or path.exists()):
            key_files.create_once(path, _new_pem())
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


def _new_pem() -> bytes:
    return Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
