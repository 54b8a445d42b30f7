"""The embedded ledger, on a disk that fills up."""

import resource
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

from chaos.sites import TIMEOUT, Site
from support.processes import eventually

KIND = "Fill the embedded disk"
_DISK_MB = 256
_FILE_BYTES = 100_000
_REFUSALS = 3


class Embedded(Site):
    """`amends serve` with its workers, on SQLite and chDB.

    Its data is on a small tmpfs if this user may mount one. Otherwise RLIMIT_FSIZE imitates the
    full disk, by making the server's writes to files fail.
    """

    def start(self, mount=True):
        self._disk = self.command.folder / "disk"
        self._disk.mkdir()
        self.is_mounted = mount and _run(
            "mount", "-t", "tmpfs", f"-osize={_DISK_MB}m", "tmpfs", self._disk
        )
        if self.is_mounted:
            self.callback(_run, "umount", "--lazy", self._disk)
        self.command.env["AMENDS_DATA"] = str(self._disk / "data")
        self.errors, self.rebuilds, self._output_read = set(), 0, 0
        self.serve()
        self.wait_until_up()

    @property
    def method(self):
        return "a full tmpfs" if self.is_mounted else "RLIMIT_FSIZE"

    def attend(self):
        """Rebuild if the server asks for it. A full disk can leave chDB with a damaged part."""
        server = self.services["server"].process
        if "run `amends rebuild`" in server.output()[self._output_read :]:
            self.command.run("rebuild")
            self.rebuilds += 1
            eventually(lambda: server.output().count("database rebuilt") == self.rebuilds, TIMEOUT)
            self._output_read = len(server.output())

    def fill_disk(self, dice):
        """Keep the disk full, with undos under way, until the server has refused some batches.

        Those batches are sent again afterwards, because a later request may name one of their
        actions.
        """
        before = len(self.bank.refunds)
        self.deliver(self.agents.everyday(3000))
        eventually(lambda: self.attend() or len(self.bank.refunds) > before, TIMEOUT)
        self.deliver(self.agents.everyday(3000))
        time.sleep(dice.uniform(0, 0.5))
        refused = []

        def has_refused_enough():
            if error := self.offer(batch := self.agents.everyday(500)):
                self.errors.add(error)
                refused.append(batch)
                time.sleep(0.5)
            return len(refused) == _REFUSALS

        with self._full() if self.is_mounted else self._limited():
            eventually(has_refused_enough, TIMEOUT)
        for batch in refused:
            self.deliver(batch)

    @contextmanager
    def _full(self):
        """Fill the tmpfs and keep filling it, because the database frees space as it goes."""
        path, over = self._disk / "ballast", threading.Event()

        def fill():
            with path.open("ab", buffering=0) as ballast:
                while not over.is_set():
                    try:
                        ballast.write(bytes(2**20))
                    except OSError:
                        over.wait(0.05)

        filler = threading.Thread(target=fill)
        filler.start()
        try:
            yield
        finally:
            over.set()
            filler.join()
            path.unlink()

    @contextmanager
    def _limited(self):
        server = self.services["server"].process
        before = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (_FILE_BYTES, before[1]))
        yield
        assert server.poll() is None, server.output()[-3000:]
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, before)


def _run(*command):
    with suppress(FileNotFoundError):
        return subprocess.run(command, capture_output=True).returncode == 0
    return False
