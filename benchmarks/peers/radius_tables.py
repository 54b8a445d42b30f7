"""The generated ledger as a conventional table: one row for each action, with its latest state.

There is one table in ClickHouse and one in PostgreSQL. Neither has the args and results, which the
query does not read. Both count calls by a 64-bit hash, as amends does.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from functools import partial
from pathlib import Path

import clickhouse_connect
from clickhouse_connect.driver import Client

from benchmarks import generated, workload
from benchmarks.generated import Counts, Question
from benchmarks.peers import postgres

Ask = Callable[[Question], Counts]

_CLICKHOUSE_TABLE = """
CREATE TABLE actions (
    key UInt128, tenant_id LowCardinality(String), call_id String, ts DateTime64(6, 'UTC'),
    prompt_version LowCardinality(String), tool LowCardinality(String), class UInt8,
    amount Decimal64(2), is_open Bool, version UInt8
) ENGINE = ReplacingMergeTree(version) ORDER BY (toStartOfHour(ts), key)
"""
_CLICKHOUSE_ROW = {
    **{name: name for name in ("tenant_id", "call_id", "ts", "prompt_version", "tool", "class")},
    "key": "reinterpretAsUInt128(sipHash128(tenant_id, action_id))",
    "amount": "ifNull(amount, '0')",
    "is_open": "is_write AND NOT (is_undone AND version = 2)",
    "version": "version",
}
_CLICKHOUSE_QUERY = """
SELECT
    tool, count(), uniqExact(cityHash64(tenant_id, call_id)), countIf(is_open),
    sumIf(amount, is_open)
FROM actions FINAL WHERE {where} GROUP BY GROUPING SETS ((class, tool), ())
"""

_POSTGRES_TABLE = """
CREATE TABLE actions AS
SELECT
    'store-' || n / 5 % 200 AS tenant_id,
    md5(n::text) AS action_id,
    md5('call' || n / 5) AS call_id,
    timestamp '{start:%F %T}' + n * interval '{gap} ms' AS ts,
    'p-' || 2 * (n / 1000000) + n / 5 % 2 AS prompt_version,
    (ARRAY{tools})[n % 5 + 1] AS tool,
    (ARRAY[0, 0, 2, 3, 4])[n % 5 + 1] AS class,
    CASE WHEN n % 5 = 3 THEN 84.10 ELSE 0 END AS amount,
    n % 5 > 1 AND n % 100 != 3 AS is_open
FROM generate_series(0, {size} - 1) AS n
"""
_POSTGRES_INDEX = """
CREATE INDEX ON actions (prompt_version, ts)
INCLUDE (tenant_id, call_id, tool, class, amount, is_open)
"""
_POSTGRES_QUERY = """
SELECT tool, count(*), count(DISTINCT hashtextextended(call_id, hashtext(tenant_id))),
    count(*) FILTER (WHERE is_open), coalesce(sum(amount) FILTER (WHERE is_open), 0)
FROM actions WHERE {where} GROUP BY GROUPING SETS ((class, tool), ())
"""


@contextmanager
def with_final(size: int) -> Iterator[Ask]:
    """Query a ReplacingMergeTree in this process. It has the same outdated rows as amends has."""
    rows = partial(generated.inserts, "actions", _CLICKHOUSE_ROW, 0)
    [outdated] = rows(generated.WINDOW_ACTIONS, "1 AS version", "is_write")

    def connect(folder: Path) -> Client:
        return clickhouse_connect.get_client(interface="chdb", path=str(folder / "chdb"))

    def fill(folder: Path) -> None:
        with closing(connect(folder)) as database:
            for statement in (_CLICKHOUSE_TABLE, *rows(size, "2 AS version")):
                database.command(statement)
            while database.query("SELECT 1 FROM system.merges").result_rows:
                time.sleep(1)
            database.command(outdated)

    with (
        generated.kept(f"folded-{size}", _CLICKHOUSE_TABLE + outdated, fill) as folder,
        closing(connect(folder)) as database,
    ):
        yield lambda question: _counts(
            database.query(_CLICKHOUSE_QUERY.format(where=_where(question))).result_rows
        )


@contextmanager
def in_postgres(size: int) -> Iterator[Ask]:
    """Query PostgreSQL. The table is vacuumed and has a covering index, so only that is read."""
    table = _POSTGRES_TABLE.format(
        start=workload.START, gap=generated.GAP_MS, tools=list(workload.TOOLS), size=size
    )
    with postgres.running() as url:
        postgres.rows(url, table, _POSTGRES_INDEX, "VACUUM ANALYZE", "CHECKPOINT")
        yield lambda question: _counts(
            postgres.rows(url, _POSTGRES_QUERY.format(where=_where(question)))
        )


def _where(question: Question) -> str:
    versions = ", ".join(map(repr, question.versions))
    window = f"ts >= '{question.start:%F %T}' AND ts < '{question.end:%F %T}'"
    return f"prompt_version IN ({versions}) AND {window}"


def _counts(rows: list) -> Counts:
    return {tool: (*map(int, numbers), Decimal(money)) for tool, *numbers, money in rows}
