"""Reads and validates the AMENDS_* environment variables."""

import hashlib
import ipaddress
import json
import re
import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from amends.app import locations
from amends.domain import bounds
from amends.domain.access.people import GroupRights
from amends.domain.catalog.model import Catalog, is_url
from amends.domain.errors import Misuse, explain_validation
from amends.domain.values.times import format_duration, parse_duration
from amends.formats.text import decoding_problem, open_text
from amends.streams.log.kafka.access import KafkaAccess, Login, Mechanism, SecurityProtocol

_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/@]+)@")


def _servers(text: str) -> str:
    servers = [server.strip().removeprefix("kafka://") for server in text.split(",")]
    if not all(re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", host) for host in servers):
        raise ValueError("should be host:port, or several of them with commas")
    return ",".join(servers)


def _url(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text)
        # The ClickHouse client reads options from a query, and one disables TLS verification.
        # An '@' in the path ends an unescaped password, whose start would be shown as the host.
        has_extras = url.query or url.fragment or "@" in url.path
        if is_url(text) and url.hostname and url.port != 0 and not has_extras:
            return text
    raise ValueError(
        "should be a URL such as https://user:password@host:8443, "
        "with the password percent-encoded and no query"
    )


def _server_url(text: str) -> str:
    with suppress(ValueError):
        if "@" not in _url(text):
            return text
    raise ValueError("should be a URL such as http://127.0.0.1:8470, with no password or query")


def _alert_url(text: str) -> str:
    """A query is allowed, because some chat services put their secret there."""
    with suppress(ValueError):
        url = urlsplit(text := text.strip())
        if is_url(text) and url.hostname and url.port != 0 and re.fullmatch(r"[!-~]+", text):
            return text
    raise ValueError("should be an http:// or https:// URL, in ASCII and with no space")


def _issuer(text: str) -> str:
    """Without TLS, anyone on the way could read the secret, and swap the provider's keys."""
    with suppress(ValueError):
        url = urlsplit(_server_url(text))
        host = url.hostname or ""
        if url.scheme == "https" or host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return text
    raise ValueError("should be an https:// URL with no password or query, or http:// on loopback")


def _groups(value: object) -> object:
    with suppress(ValueError):
        if groups := json.loads(value) if isinstance(value, str) else value:
            return groups
    raise ValueError('should be JSON such as {"support": {"role": "viewer", "tenants": ["acme"]}}')


def _session(text: object) -> timedelta:
    if not timedelta() < (span := parse_duration(text)) <= bounds.SESSION:
        raise ValueError(f"should be above zero, and {format_duration(bounds.SESSION)} at most")
    return span


def _retention(text: object) -> timedelta:
    if (age := parse_duration(text)) < bounds.SHORTEST_RETENTION:
        shortest = format_duration(bounds.SHORTEST_RETENTION)
        raise ValueError(f"should be {shortest} at least, or unset to keep everything")
    return age


def _token(text: str) -> str:
    """Strip the token, because one that was read from a file may end in a newline."""
    if not re.fullmatch(r"[!-~]+", token := text.strip()):
        raise ValueError("should be ASCII, with no space")
    return token


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", text):
        raise ValueError("should be letters, digits, '.', '_' and '-'")
    return text


def _readable(path: Path) -> Path:
    try:
        path.open("rb").close()
    except OSError as error:
        # Leave out the path, since a private key may have been pasted as the value.
        raise ValueError(f"should be a file that can be read ({error.strerror})") from None
    return path


def _certificates(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=_readable(path))
    except ssl.SSLError:
        raise ValueError(f"{path} should contain certificates in PEM format") from None
    return path


def _bare_key(secret: str | None) -> str:
    """A signing key is the same with or without its prefix and its padding."""
    return (secret or "").strip().removeprefix("whsec_").rstrip("=")


def _variable(field: str) -> str:
    return f"AMENDS_{field.upper()}"


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, alias_generator=_variable, validate_by_name=True, hide_input_in_errors=True
    )

    catalog: Path | None = None
    data: Path = Path(locations.DATA_NAME)
    kafka: Annotated[str, AfterValidator(_servers)] | None = None
    kafka_security_protocol: SecurityProtocol | None = None
    kafka_sasl_mechanism: Mechanism | None = None
    kafka_user: str | None = None
    kafka_password: str | None = Field(None, repr=False)
    kafka_ca_file: Annotated[Path, AfterValidator(_certificates)] | None = None
    kafka_cert_file: Annotated[Path, AfterValidator(_certificates)] | None = None
    kafka_key_file: Annotated[Path, AfterValidator(_readable)] | None = None
    clickhouse: Annotated[str, AfterValidator(_url)] | None = Field(None, repr=False)
    clickhouse_user: str | None = None
    clickhouse_password: str | None = Field(None, repr=False)
    clickhouse_ca_file: Annotated[Path, AfterValidator(_certificates)] | None = None
    url: Annotated[str, AfterValidator(_server_url)] | None = None
    token: Annotated[str, AfterValidator(_token)] | None = Field(None, repr=False)
    spool: Path | None = None
    id_secret: str | None = Field(None, repr=False)
    prefix: Annotated[str, AfterValidator(_prefix)] = "amends"
    partitions: int = Field(6, ge=1, le=1000)
    patience: Annotated[timedelta, PlainValidator(parse_duration)] = timedelta(minutes=15)
    stuck: Annotated[timedelta, PlainValidator(parse_duration)] = timedelta(minutes=5)
    retention: Annotated[timedelta | None, PlainValidator(_retention)] = None
    webhook_secret: str | None = Field(None, repr=False)
    alert_url: Annotated[str, AfterValidator(_alert_url)] | None = Field(None, repr=False)
    alert_format: Literal["json", "slack"] | None = None
    alert_secret: str | None = Field(None, repr=False)
    console_url: Annotated[str, AfterValidator(_server_url)] | None = None
    oidc_issuer: Annotated[str, AfterValidator(_issuer)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: Annotated[str, AfterValidator(_token)] | None = Field(None, repr=False)
    oidc_groups: Annotated[dict[str, GroupRights], BeforeValidator(_groups)] | None = None
    oidc_groups_claim: str = "groups"
    oidc_scopes: str = "profile email"
    oidc_session: Annotated[timedelta, PlainValidator(_session)] = timedelta(hours=8)
    checkpoint_key_file: Annotated[Path, AfterValidator(_readable)] | None = None
    checkpoint_url: Annotated[str, AfterValidator(_alert_url)] | None = Field(None, repr=False)
    query_seconds: int = Field(bounds.QUERY_SECONDS, ge=1)
    query_mb: int = Field(bounds.QUERY_MB, ge=64)
    log_level: Literal["debug", "info", "warning", "error"] | None = None
    log_format: Literal["text", "json"] = "text"
    # Values from the environment that must be removed from a tool's or compensator's error.
    secrets: frozenset[str] = Field(frozenset(), repr=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Settings":
        given = {k: v for k, v in environment.items() if k.startswith("AMENDS_") and v}
        secrets = [v for k, v in environment.items() if _SECRET_NAME.search(k)]
        in_urls = [match for v in environment.values() for match in _URL_PASSWORD.findall(v)]
        secrets += [*in_urls, *map(unquote, in_urls), given.get("AMENDS_ALERT_URL", "").strip()]
        secrets.append(given.get("AMENDS_CHECKPOINT_URL", "").strip())
        try:
            long_enough = frozenset(secret for secret in secrets if len(secret) >= 8)
            settings = cls.model_validate(given | {"AMENDS_SECRETS": long_enough})
        except pydantic.ValidationError as error:
            raise Misuse(f"A setting is wrong: {explain_validation(error)}") from None
        if "AMENDS_DATA" in given:
            return settings
        return settings.model_copy(update={"data": locations.find_data(settings.catalog)})

    @pydantic.model_validator(mode="after")
    def _kafka_settings_agree(self) -> Self:
        protocol = self.kafka_security_protocol
        sasl = ("kafka_user", "kafka_password", "kafka_sasl_mechanism")
        tls = ("kafka_ca_file", "kafka_cert_file", "kafka_key_file")
        if not self.kafka:
            self._refuse("kafka_security_protocol", *sasl, *tls, why="needs AMENDS_KAFKA")
        if not self._kafka_has_tls:
            self._refuse(*tls, why="needs AMENDS_KAFKA_SECURITY_PROTOCOL=SSL or SASL_SSL")
        if not self.kafka_cert_file:
            self._refuse("kafka_key_file", why="needs AMENDS_KAFKA_CERT_FILE")
        if protocol not in ("SASL_SSL", "SASL_PLAINTEXT"):
            self._refuse(
                *sasl, why="needs AMENDS_KAFKA_SECURITY_PROTOCOL=SASL_SSL or SASL_PLAINTEXT"
            )
        elif not (self.kafka_user and self.kafka_password):
            missing = _variable("kafka_password" if self.kafka_user else "kafka_user")
            raise ValueError(f"{missing}: is required with {protocol}")
        return self

    @pydantic.model_validator(mode="after")
    def _clickhouse_settings_agree(self) -> Self:
        url = urlsplit(self.clickhouse or "")
        if not self.clickhouse:
            self._refuse("clickhouse_user", "clickhouse_password", why="needs AMENDS_CLICKHOUSE")
        if url.scheme != "https":
            self._refuse("clickhouse_ca_file", why="needs an https:// URL in AMENDS_CLICKHOUSE")
        if url.username:
            self._refuse("clickhouse_user", why="AMENDS_CLICKHOUSE has a user too")
        if url.password:
            self._refuse("clickhouse_password", why="AMENDS_CLICKHOUSE has a password too")
        return self

    @pydantic.model_validator(mode="after")
    def _alert_settings_agree(self) -> Self:
        if not self.alert_url:
            self._refuse("alert_format", "alert_secret", why="needs AMENDS_ALERT_URL")
        if self.webhook_secret and _bare_key(self.alert_secret) == _bare_key(self.webhook_secret):
            why = "is AMENDS_WEBHOOK_SECRET too, so an alert's receiver could forge an undo"
            self._refuse("alert_secret", why=why)
        return self

    @pydantic.model_validator(mode="after")
    def _oidc_settings_agree(self) -> Self:
        if self.oidc_issuer:
            for field in ("oidc_client_id", "oidc_client_secret", "oidc_groups", "console_url"):
                if not getattr(self, field):
                    raise ValueError(f"{_variable(field)}: is required with AMENDS_OIDC_ISSUER")
            return self
        given = sorted(field for field in self.model_fields_set if field.startswith("oidc_"))
        self._refuse(*given, why="needs AMENDS_OIDC_ISSUER")
        if not self.alert_url:
            self._refuse("console_url", why="needs AMENDS_ALERT_URL or AMENDS_OIDC_ISSUER")
        return self

    def _refuse(self, *fields: str, why: str) -> None:
        """Refuse settings that would have no effect, because whoever set them relies on them."""
        for field in fields:
            if getattr(self, field):
                raise ValueError(f"{_variable(field)}: {why}")

    @property
    def is_fleet(self) -> bool:
        """Whether no part is embedded, so that workers on any machine share the work."""
        return bool(self.kafka and self.clickhouse)

    def kafka_access(self) -> KafkaAccess | None:
        """Return None if the log is embedded. Raises Misuse if the client's key cannot be used."""
        if not self.kafka:
            return None
        login = None
        if self.kafka_user and self.kafka_password:
            mechanism = self.kafka_sasl_mechanism or "PLAIN"
            login = Login(mechanism, self.kafka_user, self.kafka_password)
        return KafkaAccess(self.kafka, self._kafka_tls() if self._kafka_has_tls else None, login)

    @property
    def _kafka_has_tls(self) -> bool:
        return self.kafka_security_protocol in ("SSL", "SASL_SSL")

    def _kafka_tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.kafka_ca_file)
        if self.kafka_cert_file:
            try:
                # With no password at all, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.kafka_cert_file, self.kafka_key_file, password="")
            except ssl.SSLError:
                raise Misuse(
                    "A setting is wrong: AMENDS_KAFKA_KEY_FILE: should contain the key of "
                    "AMENDS_KAFKA_CERT_FILE, in PEM format and with no passphrase"
                ) from None
        return context

    def with_absolute_paths(self) -> Self:
        """Return a copy with absolute paths, for a program that may change its working folder."""
        paths = {"data": self.data, "spool": self.spool, "catalog": self.catalog_path}
        return self.model_copy(update={k: path and path.absolute() for k, path in paths.items()})

    @property
    def log_path(self) -> Path:
        """The path of the embedded log."""
        return self.data / f"{self.prefix}.sqlite"

    @property
    def id_key(self) -> bytes:
        """The key for hashes of unredacted arguments. It is empty without AMENDS_ID_SECRET."""
        return hashlib.sha256(self.id_secret.encode()).digest() if self.id_secret else b""

    @property
    def catalog_path(self) -> Path | None:
        return self.catalog or locations.find_catalog()

    def add_catalog_folder_to_sys_path(self) -> None:
        if (path := self.catalog_path) and (folder := str(path.resolve().parent)) not in sys.path:
            sys.path.append(folder)

    def load_catalog(self) -> Catalog:
        if not (path := self.catalog_path):
            return Catalog()
        try:
            with path.open("rb") as file, open_text(file) as text:
                content = text.read()
        except OSError as error:
            raise Misuse(f"Cannot read the catalog {path}: {error.strerror}.") from None
        if problem := decoding_problem(content):
            raise Misuse(f"Cannot read the catalog {path}: {problem}.")
        return Catalog.parse(content, str(path))
