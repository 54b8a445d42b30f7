"""Kafka's address and credentials. This imports no client, so that the settings can use it."""

from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Any, Literal

SecurityProtocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@dataclass(frozen=True)
class Login:
    mechanism: Mechanism
    user: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class KafkaAccess:
    servers: str  # host:port, or several with commas.
    tls: SSLContext | None = None
    login: Login | None = None

    @property
    def protocol(self) -> SecurityProtocol:
        if self.login:
            return "SASL_SSL" if self.tls else "SASL_PLAINTEXT"
        return "SSL" if self.tls else "PLAINTEXT"

    def options(self) -> dict[str, Any]:
        """Return the arguments, besides the address, for any aiokafka client or connection."""
        options = {
            "client_id": "amends",
            "security_protocol": self.protocol,
            "ssl_context": self.tls,
        }
        if not self.login:
            return options
        return options | {
            "sasl_mechanism": self.login.mechanism,
            "sasl_plain_username": self.login.user,
            "sasl_plain_password": self.login.password,
        }
