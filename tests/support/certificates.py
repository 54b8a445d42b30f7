"""Creates a certificate authority, a server certificate and a client certificate, as PEM files."""

import trustme
from cryptography.hazmat.primitives import serialization


class Certificates:
    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.ca, self.server = folder / "ca.pem", folder / "server.pem"
        self.client, self.client_key = folder / "client.pem", folder / "client.key"
        authority = trustme.CA()
        server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("client.test")
        authority.cert_pem.write_to_path(self.ca)
        self.server.write_bytes(
            pkcs8(server.private_key_pem.bytes()) + server.cert_chain_pems[0].bytes()
        )
        client.cert_chain_pems[0].write_to_path(self.client)
        client.private_key_pem.write_to_path(self.client_key)


def pkcs8(key, passphrase=None):
    """Convert a key to PKCS #8, the only form that Java reads."""
    return serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(passphrase)
        if passphrase
        else serialization.NoEncryption(),
    )
