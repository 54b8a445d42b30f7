"""Settings, from AMENDS_* variables."""

import re
import sys
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError

from amends.formats.text import open_text
from amends.ledger.catalog import Catalog, is_url
from amends.ledger.errors import Misuse, explain
from amends.ledger.times import parse_duration

_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|PASSWD|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/@]+)@")


def _servers(text: str) -> str:
    servers = [server.strip().removeprefix("kafka://") for server in text.split(",")]
    if not all(re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", each) for each in servers):
        raise ValueError("should be host:port, or several of them with commas")
    return ",".join(servers)


def _url(text: str) -> str:
    try:
        if is_url(text) and urlsplit(text).hostname and urlsplit(text).port != 0:
            return text
    except ValueError:
        pass
    raise ValueError("should be a URL such as http://user:password@localhost:8123")


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", text):
        raise ValueError("should be letters, digits, '.', '_' and '-'")
    return text


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, alias_generator=lambda name: f"AMENDS_{name.upper()}", validate_by_name=True
    )

    catalog: Path | None = None
    data: Path = Path(".amends")
    kafka: Annotated[str, AfterValidator(_servers)] | None = None
    clickhouse: Annotated[str, AfterValidator(_url)] | None = Field(None, repr=False)
    prefix: Annotated[str, AfterValidator(_prefix)] = "amends"
    partitions: int = Field(6, ge=1, le=1000)
    patience: Annotated[timedelta, PlainValidator(parse_duration)] = timedelta(minutes=15)
    webhook_secret: str | None = Field(None, repr=False)
    log_level: Literal["debug", "info", "warning", "error"] | None = None
    log_format: Literal["text", "json"] = "text"
    # Values from the environment that must not be repeated from a compensator's error.
    secrets: frozenset[str] = Field(frozenset(), repr=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> "Settings":
        given = {k: v for k, v in environment.items() if k.startswith("AMENDS_") and v}
        secrets = [v for k, v in environment.items() if _SECRET_NAME.search(k)]
        secrets += [found for v in environment.values() for found in _URL_PASSWORD.findall(v)]
        try:
            long_enough = frozenset(secret for secret in secrets if len(secret) >= 8)
            return cls.model_validate(given | {"AMENDS_SECRETS": long_enough})
        except ValidationError as error:
            raise Misuse(f"A setting is wrong: {explain(error)}") from None

    @property
    def catalog_path(self) -> Path | None:
        default = Path("amends.toml")
        return self.catalog or (default if default.exists() else None)

    def find_modules_beside_catalog(self) -> None:
        if (path := self.catalog_path) and (folder := str(path.resolve().parent)) not in sys.path:
            sys.path.append(folder)

    def load_catalog(self) -> Catalog:
        if not (path := self.catalog_path):
            return Catalog()
        try:
            with path.open("rb") as file, open_text(file) as text:
                return Catalog.parse(text.read(), str(path))
        except OSError as error:
            raise Misuse(f"Cannot read the catalog {path}: {error.strerror}.") from None
