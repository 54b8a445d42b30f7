"""Finds out why Kafka does not let a client connect.

aiokafka's clients only log the cause and raise "Unable to bootstrap". A bare connection raises it.
"""

import asyncio
import ssl
from contextlib import closing

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from amends.domain.errors import Refused, Unavailable
from amends.streams.log.kafka.access import KafkaAccess

_PROBE_SECONDS = 3
_PROTOCOL = "AMENDS_KAFKA_SECURITY_PROTOCOL"

# Only these rule out an outage: a restarting broker can also hang up or break a handshake.
_LOGIN_REFUSED = (
    errors.SaslAuthenticationFailed,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)


async def refusal(access: KafkaAccess) -> Unavailable | None:
    """Return an error with the likely cause, or None if no server both answers and refuses."""
    probes = [_probe(access, host, port) for host, port, _ in collect_hosts(access.servers)]
    return next(filter(None, await asyncio.gather(*probes)), None)


async def _probe(access: KafkaAccess, host: str, port: int) -> Unavailable | None:
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            with closing(await create_conn(host, port, **access.options())) as connection:
                # A port that needs a login shows that only on the first request.
                await connection.send(MetadataRequest([]))
    except (errors.KafkaError, OSError) as error:
        if text := _explain(error, access):
            return Refused(text) if isinstance(error, _LOGIN_REFUSED) else Unavailable(text)
    return None


def _explain(error: Exception, access: KafkaAccess) -> str | None:
    match error:
        case ssl.SSLCertVerificationError():
            return (
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}). "
                "Check AMENDS_KAFKA_CA_FILE and the host name in AMENDS_KAFKA."
            )
        case errors.SaslAuthenticationFailed():
            return (
                "it refused the login. "
                "Check AMENDS_KAFKA_USER, AMENDS_KAFKA_PASSWORD and AMENDS_KAFKA_SASL_MECHANISM."
            )
        case errors.UnsupportedSaslMechanismError():
            return "it does not offer this SASL mechanism. Check AMENDS_KAFKA_SASL_MECHANISM."
        case errors.IllegalSaslStateError():
            return f"that port takes no SASL login. Check {_PROTOCOL}."
        case ssl.SSLError() | ConnectionResetError() if access.tls:
            return f"the TLS handshake failed, so that port may be plaintext. Check {_PROTOCOL}."
        case errors.KafkaConnectionError():
            return _hung_up(access)
    return None


def _hung_up(access: KafkaAccess) -> str:
    """A broker gives no reason for closing a connection, so name what the connection lacked."""
    wants = ["a trusted client certificate" if access.tls else "TLS"]
    if not access.login:
        wants.append("a SASL login")
    check = f"AMENDS_KAFKA_CERT_FILE and {_PROTOCOL}" if access.tls else _PROTOCOL
    return (
        f"it closed the {access.protocol} connection, so that port may need {' or '.join(wants)}. "
        f"Check {check}."
    )
