import pytest

from amends.app.queries.many_actions import run_sql
from amends.domain.access.tokens import TokenHolder
from amends.domain.errors import AmendsError, BadQuery
from amends.projections.queries import analyst
from support.samples import event

EPOCH = 1772452800


async def test_ts_compares_with_times_as_events_spell_them(either_database):
    await either_database.send(event("before", second=-1), event("on"), event("after", second=1))

    for condition in [
        "ts = '2026-03-02T12:00:00Z'",
        "a.ts >= '2026-03-02 12:00' AND '2026-03-02T13:00:01+01:00' > a.ts",
        "ts BETWEEN '2026-03-02T12:00Z' AND '2026-03-02T12:00:00.5Z'",
        "ts IN ('2026-03-02T12:00:00Z', '2020-01-01 00:00')",
        f"ts = {EPOCH}000",
        f"toUnixTimestamp(ts) = {EPOCH}",
    ]:
        query = f"select action_id from agent_actions a where {condition}; -- a comment"
        assert (await run_sql(either_database.ledger, query))["rows"] == [["on"]], condition


async def test_text_that_only_looks_like_a_time_or_a_file_is_left_alone(ledger):
    await ledger.send(event("a", args={"slot": "2026-03-02T15:00", "note": "file('x') ts = '1'"}))
    query = """SELECT count() FROM agent_actions
        WHERE JSONExtractString(args, 'slot') = '2026-03-02T15:00'
        AND JSONExtractString(args, 'note') = 'file(''x'') ts = ''1'''"""

    assert (await run_sql(ledger.ledger, query))["rows"] == [[1]]


async def test_an_empty_answer_still_names_its_columns(either_database):
    answer = await run_sql(either_database.ledger, "SELECT tool, ts FROM agent_actions")

    assert (answer["columns"], answer["rows"]) == (["tool", "ts"], [])


async def test_sql_changes_nothing_and_reaches_no_file_or_network(
    either_database, tmp_path, provider
):
    await either_database.send(event("a"))
    secret, target = tmp_path / "secret.csv", tmp_path / "written"
    secret.write_text("private")

    for query in [
        "DROP VIEW agent_actions",
        "INSERT INTO controls VALUES (1, 'b')",
        "SELECT 1; TRUNCATE reports",
        "SELECT 1 SETTINGS readonly = 0",
        f"SELECT file('{secret}')",
        f"SELECT `file`/**/('{secret}')",
        f"SELECT * APPLY file FROM (SELECT '{secret}')",
        f"SELECT * FROM file('{secret}')",
        f"SELECT * FROM default.`{secret}`",
        f"DESCRIBE file('{secret}')",
        f"SELECT 1 INTO OUTFILE '{target}'",
        f"SELECT 1) INTO OUTFILE '{target}' --",
        f"SELECT * FROM url('{provider.url}/undo', 'CSV', 'x String')",
    ]:
        with pytest.raises(AmendsError) as refusal:
            await run_sql(either_database.ledger, query)
        assert "private" not in str(refusal.value), query

    assert (target.exists(), list(await either_database.states())) == (False, ["a"])


async def test_a_mistake_in_a_query_is_one_line_that_names_it(either_database):
    with pytest.raises(AmendsError, match=r"\A[^\n]*nonesuch[^\n]*\Z"):
        await run_sql(either_database.ledger, "SELECT nonesuch FROM agent_actions")


@pytest.mark.parametrize("query", ["SELECT map([1], 2)", "SELECT toDate32(-30000000)"])
async def test_an_answer_that_cannot_be_read_is_the_querys_fault(ledger, query):
    with pytest.raises(BadQuery, match="cannot be read"):
        await run_sql(ledger.ledger, query)


@pytest.mark.parametrize(
    ("guard", "off"),
    [("_confine_to_tenants", lambda sql, tenants: sql), ("_row_filters", lambda tenants: {})],
)
async def test_each_guard_alone_keeps_a_token_to_its_tenants(
    either_database, monkeypatch, guard, off
):
    await either_database.send(event("mine", tenant_id="it's é"), *[event("theirs")] * 2)
    monkeypatch.setattr(analyst, guard, off)
    asker = TokenHolder(name="vi", role="viewer", tenants=["it's é"])
    query = "WITH ((x, y) -> 1) AS `in` SELECT action_id FROM agent_actions"

    assert (await run_sql(either_database.ledger.for_requester(asker), query))["rows"] == [["mine"]]
