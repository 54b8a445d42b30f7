"""The store's index depends on the catalog's `opts_out` rules, so changing them empties it."""

import asyncio
from contextlib import closing

from amends.app.settings import Settings
from amends.domain.roles import Role
from amends.streams.pipeline import Pipeline
from amends.streams.state.folders import StoreFolders
from support.samples import event

OPTS_OUT = 'opts_out = "{args.phone}"'


async def test_it_is_not_emptied_under_a_question_that_is_writing_rows(
    ledger, add_tool, monkeypatch
):
    own, is_inserting, may_end = ledger.ledger, asyncio.Event(), asyncio.Event()
    for number in range(5):
        await ledger.settle(event(f"old-{number}"))
    store = own.pipeline.positions.store

    async def slowly(role, *rest):
        if role is Role.DECIDER:
            is_inserting.set()
            await may_end.wait()
        await store(role, *rest)

    monkeypatch.setattr(own.pipeline.positions, "store", slowly)
    question = asyncio.create_task(ledger.settle(event("asked about")))
    await is_inserting.wait()
    add_tool("stop", 1, OPTS_OUT)
    own.switch_catalog(own.settings.load_catalog())
    step = asyncio.create_task(own.worker().step())
    await asyncio.wait([step], timeout=1)
    may_end.set()
    await asyncio.gather(question, step)

    await ledger.send(event("new"))
    assert "new" in await ledger.states()


async def test_a_command_with_an_older_catalog_hides_no_opt_out_from_the_worker(
    add_tool, open_driver, provider, catalog_file, tmp_path
):
    add_tool("text", 4, 'correction = "Ignore that."')
    older = Settings(catalog=catalog_file).load_catalog()
    add_tool("stop", 1, OPTS_OUT)
    worker = await open_driver()
    stop = event("stop", "stop", args={"phone": "+15550100"}, prompt_version="v1")
    await worker.send(event("text", "text", args={"to": "+15550100"}), stop)
    await worker.undo()

    own, [folder] = worker.ledger, (tmp_path / "data").glob("*.state")
    with closing(StoreFolders(folder, are_shared=True)) as stores:
        command = Pipeline(own.log, own.database, own.gate, stores, older, tuple(Role))
        await command.processor.reach(await own.log.ends())
    await worker.judge("approve", "text")

    assert ((await worker.states())["text"], provider.called) == ("recorded", [])
