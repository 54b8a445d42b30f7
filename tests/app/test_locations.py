"""Which catalog and which data folder a process uses, by the folder that it starts in."""

import os
from pathlib import Path

import pytest

from amends.app.catalog import catalog_init
from amends.app.settings import Settings
from amends.domain.errors import Misuse

LOG = ".amends/amends.sqlite"


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """Make these files, and go to shop/jobs."""

    def lay_out(*names):
        (tmp_path / "shop/jobs").mkdir(parents=True)
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        monkeypatch.chdir(tmp_path / "shop/jobs")

    return lay_out


@pytest.mark.parametrize(
    ("files", "catalog_in", "data_in"),
    [
        ([], None, "shop/jobs"),
        (["amends.toml"], ".", "."),
        ([LOG], None, "."),
        (["amends.toml", LOG, "shop/amends.toml"], "shop", "shop"),
        ([LOG, f"shop/{LOG}"], None, "shop"),
        ([LOG, "shop/jobs/.amends/spool/1"], None, "."),
        (["amends.toml", "shop/jobs/.amends/a-cache"], ".", "."),
        (["amends.toml", f"shop/{LOG}"], ".", "shop"),
        (["amends.toml", LOG, f"shop/jobs/{LOG}"], ".", "."),
    ],
)
def test_the_nearest_project_is_found(lay_out, tmp_path, files, catalog_in, data_in):
    lay_out(*files)

    found = Settings.from_environment({}).with_absolute_paths()

    assert found.catalog_path == (catalog_in and tmp_path / catalog_in / "amends.toml")
    assert found.data == tmp_path / data_in / ".amends"


def test_a_stray_ledger_is_named_and_can_still_be_opened(lay_out, tmp_path, caplog):
    lay_out("amends.toml", LOG, f"shop/jobs/{LOG}")

    Settings.from_environment({})

    assert f"{tmp_path}/shop/jobs/.amends is not used" in caplog.text
    assert Settings.from_environment({"AMENDS_DATA": ".amends"}).data == Path(".amends")


@pytest.mark.parametrize(
    ("files", "data_in"),
    [
        ([], "other"),
        (["amends.toml"], "."),
        ([LOG, f"other/{LOG}"], "other"),
        ([f"shop/jobs/{LOG}", f"other/{LOG}"], "shop/jobs"),
    ],
)
def test_the_ledger_of_a_catalog_that_is_named(lay_out, tmp_path, files, data_in):
    lay_out("other/staging.toml", *files)

    found = Settings.from_environment({"AMENDS_CATALOG": str(tmp_path / "other/staging.toml")})

    assert found.data.absolute() == tmp_path / data_in / ".amends"


def test_a_first_catalog_goes_beside_the_ledger(lay_out, tmp_path):
    lay_out(LOG)

    assert catalog_init.locate_catalog(Settings.from_environment({}))[0] == tmp_path / "amends.toml"


@pytest.mark.parametrize("planted", ["amends.toml", LOG])
def test_what_another_user_owns_in_a_parent_is_refused(lay_out, tmp_path, monkeypatch, planted):
    lay_out(planted)
    if os.geteuid() == 0:
        os.chown(tmp_path / Path(planted).parts[0], 4242, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)

    with pytest.raises(Misuse, match="another user"):
        Settings.from_environment({}).load_catalog()

    named = {"AMENDS_DATA": str(tmp_path / ".amends"), "AMENDS_CATALOG": os.devnull}
    assert Settings.from_environment(named).load_catalog().tools == {}
