"""Temporal: one workflow for each undo, whose one activity calls an instant compensator.

The activity is local and the start is eager, which is Temporal's shortest way. The dev server
keeps its state in a file. Usage: FOLDER COUNT. It prints the seconds that they took, and the calls.
"""

import asyncio
import json
import os
import shutil
import sys
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

AT_ONCE = 8  # 32 and 128 are no faster.
WARM_UP = 50

called: list[int] = []


@activity.defn
async def compensate(number: int) -> None:
    called.append(number)


@workflow.defn
class Undo:
    @workflow.run
    async def run(self, number: int) -> None:
        await workflow.execute_local_activity(
            compensate, number, start_to_close_timeout=timedelta(seconds=30)
        )


async def main(folder: str, count: int) -> None:
    if not (program := shutil.which("temporal")):
        raise SystemExit("This benchmark needs `temporal`: conda-forge has it as temporalio-cli")
    os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"  # Or the server would call its makers.
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=program,
        dev_server_database_filename=f"{folder}/temporal.sqlite",
        dev_server_log_level="never",
    )
    client, room = server.client, asyncio.Semaphore(AT_ONCE)

    async def ask(number: int) -> None:
        async with room:
            await client.execute_workflow(
                Undo.run, number, id=f"undo-{number}", task_queue="undos", request_eager_start=True
            )

    worker = Worker(
        client,
        task_queue="undos",
        workflows=[Undo],
        activities=[compensate],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    async with server, worker:
        await asyncio.gather(*map(ask, range(-WARM_UP, 0)))
        began = time.perf_counter()
        await asyncio.gather(*map(ask, range(count)))
        print(json.dumps([time.perf_counter() - began, called[WARM_UP:]]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
