"""Real processes race for one limit, on SQLite and on Kafka."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from support.processes import kill

CAP = 40
RACER = """
import sys, amends

ledger = amends.Ledger(agent_id="desk")

@ledger.tool
def reserve():
    sys.stdout.write(amends.current().action_id + "\\n")
    sys.stdout.flush()

reserve()
sys.stdin.read()
try:
    while True:
        reserve()
except amends.Blocked as blocked:
    assert blocked.reason == "over_limit", blocked
"""


@pytest.mark.parametrize("log", ["sqlite", "kafka"])
def test_processes_that_race_fill_a_limit_exactly_though_one_is_killed(
    site, amends, prefix, log, request
):
    if log == "kafka":
        kafka = request.getfixturevalue("kafka")
        site.env |= {"AMENDS_KAFKA": kafka, "AMENDS_PREFIX": prefix, "AMENDS_PARTITIONS": "1"}
    site.limit(count=CAP)

    with ExitStack() as stack:
        racers = []
        for n in range(3):
            # With Kafka, each process acts as a separate machine with its own reservations file.
            own = {"AMENDS_DATA": str(site.folder / str(n))} if log == "kafka" else {}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            env = amends.env | site.env | own
            racer = subprocess.Popen([sys.executable, "-c", RACER], env=env, **pipes)
            racers.append(stack.enter_context(racer))
            stack.callback(kill, racer)
        ran = [racer.stdout.readline() for racer in racers]
        for racer in racers:
            racer.stdin.close()
        ran.append(racers[0].stdout.readline())
        kill(racers[0])
        ran = "".join(ran + [racer.stdout.read() for racer in racers]).split()
        assert [racer.wait() for racer in racers[1:]] == [0, 0]

    recorded = site.actions()
    assert len(recorded) == site.listed()["used"] == CAP
    assert set(ran) <= set(recorded)
    assert CAP - 1 <= len(ran) <= CAP  # The killed process may have used budget and not run.
