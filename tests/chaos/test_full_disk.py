"""The embedded ledger on a full disk. test_short_run.py fills a real tmpfs, if it may mount one."""

import shutil
from random import Random

import pytest

from amends.domain.errors import Unavailable
from chaos import judge
from chaos.disk import Embedded
from support.samples import event


def test_a_server_that_cannot_write_refuses_events_loses_none_and_goes_on(tmp_path):
    with Embedded(tmp_path / "embedded", seed=1) as site:
        site.start(mount=False)

        site.fill_disk(Random(1))
        site.time_to_recover()
        site.settle()

        assert not any(judge.violations(site.evidence()).values())
        assert all("amends.sqlite cannot be used" in error for error in site.errors)


async def test_chdb_is_not_opened_on_a_disk_that_is_as_good_as_full(open_driver, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=100_000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: usage)
        with pytest.raises(Unavailable, match="less than 4 MB free"):
            await open_driver()

    assert await (await open_driver()).states() == {}


def test_a_part_whose_files_stayed_empty_is_never_dropped_in_silence(amends):
    amends.load(event("a"))
    for columns in amends.folder.glob(".amends/chdb-*/store/*/*/*/columns.txt"):
        if "prompt_version" in columns.read_text():
            for file in columns.parent.iterdir():
                file.write_bytes(b"")

    assert "run `amends rebuild`" in amends.run("actions", status=1).stderr
    amends.run("rebuild")
    assert amends.states() == {"a": "none"}
