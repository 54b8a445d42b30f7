"""Two ways for a test to use a ledger: through the use cases, or through the command."""

import asyncio
import json
import os
from pathlib import Path
from subprocess import CompletedProcess
from tempfile import TemporaryFile

from aiokafka import AIOKafkaProducer

from amends.app.incidents import lifecycle
from amends.app.queries import many_actions
from amends.app.review import review_queue, verdicts
from amends.app.runtime import workers
from amends.app.undo import bulk_undo
from amends.domain.actions.selection import Selection
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from support import fork_server
from support.processes import kill


def as_bytes(event):
    return event if isinstance(event, bytes) else json.dumps(event).encode()


def labels(rows):
    """Each action's undo state, with its reason where a person has to look."""
    return {
        row["action_id"]: f"{row['undo_state']}: {row['reason']}"
        if row["undo_state"] in ("review", "refused", "failed", "unknown")
        else row["undo_state"]
        for row in rows
    }


class Driver:
    def __init__(self, ledger):
        self.ledger = ledger

    async def send(self, *events, topic=Topic.ACTIONS):
        await self.ledger.log.append(topic, [as_bytes(event) for event in events])

    async def settle(self, *events):
        await self.send(*events)
        await self.ledger.pipeline.catch_up()

    async def work(self):
        for caller in workers.callers_for(self.ledger, tuple(Role)):
            await workers.run_until_idle(self.ledger, caller)

    async def actions(self, **filters):
        answer = await many_actions.list_actions(self.ledger, Selection(**filters), False, 100_000)
        return answer["actions"]

    async def states(self):
        return labels(await self.actions())

    async def radius(self, by=("class", "tool"), **filters):
        return await many_actions.blast_radius(self.ledger, Selection(**filters), by)

    async def plan(self, *ids, selection=None, **options):
        """A dry run of the ids or the selection, or else of version v2."""
        selection = selection or (Selection() if ids else Selection(prompt_version=["v2"]))
        return await bulk_undo.undo(
            self.ledger, bulk_undo.UndoRequest("ana", ids, selection, **options)
        )

    async def judge(self, verdict, *ids, by="ben", selection=None, **options):
        asked = verdicts.VerdictRequest(verdict, by, ids, selection or Selection(), **options)
        return await verdicts.give_verdict(self.ledger, asked)

    async def queue(self, **filters):
        answer = await review_queue.list_reviews(self.ledger, Selection(**filters))
        return {item["action_id"]: item for item in answer["items"]}

    async def incident(self, name):
        return await lifecycle.show(self.ledger, name)

    async def undo(self, *ids, **options):
        planned = await self.plan(*ids, **options)
        return await self.plan(*ids, expect=planned["open"], **options)


class Command:
    """`amends` as a user runs it, in a folder of its own."""

    def __init__(self, folder, launch=fork_server.launch):
        self.folder, self.launch = folder, launch
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("AMENDS_")}
        self._started = []

    def write(self, name, content):
        (self.folder / name).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return name

    def run(self, *arguments, status=0, stdin=""):
        with TemporaryFile() as given, TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
            given.write(stdin.encode())
            given.seek(0)
            process = self._launch(arguments, given, out, errors)
            process.wait(200)
            out.seek(0)
            errors.seek(0)
            done = CompletedProcess(arguments, process.returncode, out.read(), errors.read())
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode in (status if isinstance(status, tuple) else [status]), (
            done.stdout + done.stderr
        )
        return done

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def load(self, *events):
        return self.json("import", self.write("events.jsonl", b"\n".join(map(as_bytes, events))))

    def states(self):
        return labels(self.json("actions", "--limit", 100_000)["actions"])

    def start(self, *arguments):
        path = self.folder / f"process-{len(self._started)}.log"
        with path.open("w") as log, Path(os.devnull).open() as nothing:
            process = self._launch(arguments, nothing, log, log)
        process.output = path.read_text
        return process

    def _launch(self, arguments, *files):
        process = self.launch([*map(str, arguments)], self.folder, self.env, *files)
        self._started.append(process)
        return process

    def produce(self, topic, events, abort=False, **producer_options):
        """Send to Kafka as an agent would, with no key."""

        async def send():
            name = f"{self.env['AMENDS_PREFIX']}.{topic}"
            async with AIOKafkaProducer(
                bootstrap_servers=self.env["AMENDS_KAFKA"], **producer_options
            ) as producer:
                if "transactional_id" in producer_options:
                    await producer.begin_transaction()
                await asyncio.gather(*[await producer.send(name, as_bytes(e)) for e in events])
                if "transactional_id" in producer_options:
                    await (producer.abort_transaction if abort else producer.commit_transaction)()

        asyncio.run(send())

    def close(self):
        for process in self._started:
            kill(process)
