"""The least that a projector can do: one model and one table, with fsync as in amends."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import clickhouse_connect
import orjson
from clickhouse_connect.driver import Client
from pydantic import BaseModel

_TABLE = """
CREATE TABLE reports (
    action_id String, call_id String, tenant_id LowCardinality(String), ts DateTime64(6, 'UTC'),
    agent_id LowCardinality(String), model LowCardinality(String),
    prompt_version LowCardinality(String), tool LowCardinality(String),
    status LowCardinality(String), args String, result String
) ENGINE = MergeTree ORDER BY ts SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
"""


class Action(BaseModel):
    action_id: str
    call_id: str
    tenant_id: str
    ts: datetime
    agent_id: str
    model: str
    prompt_version: str
    tool: str
    status: str
    args: Any
    result: Any


def create(folder: str) -> Client:
    settings = {"async_insert": 0, "date_time_input_format": "best_effort"}
    database = clickhouse_connect.get_client(interface="chdb", path=folder, settings=settings)
    database.command(_TABLE)
    return database


def validate_and_insert(database: Client, events: Iterable[bytes]) -> None:
    database.insert("reports", list(map(_row, events)), list(Action.model_fields))


def _row(raw: bytes) -> list[Any]:
    *fields, args, result = vars(Action.model_validate_json(raw)).values()
    return [*fields, orjson.dumps(args), orjson.dumps(result)]
