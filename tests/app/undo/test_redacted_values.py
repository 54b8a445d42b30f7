"""No provider is handed "[redacted]" in place of a value that it needs."""

from support.samples import event, proposed

LOGIN = {"user": "ana", "password": "hunter2-XYZ"}


async def test_a_proposal_or_an_undo_runs_only_with_the_values_that_it_needs(
    add_tool, open_driver, provider
):
    add_tool("loses", 2, 'run = "{url}/run"')
    add_tool("keeps", 2, 'run = "{url}/run"', 'keep = ["args.password", "prior_state"]')
    ledger = await open_driver()
    await ledger.settle(
        *(proposed(f"run {tool}", tool, args=LOGIN) for tool in ("loses", "keeps")),
        *(event(f"undo {tool}", tool, prior_state=LOGIN) for tool in ("loses", "keeps")),
    )

    await ledger.undo("undo loses", "undo keeps")
    await ledger.work()

    assert sorted(provider.called) == ["run keeps", "undo keeps"]
    assert {name: item["reason"] for name, item in (await ledger.queue()).items()} == {
        "run loses": "cannot_run",
        "undo loses": "needs_approval",
    }
