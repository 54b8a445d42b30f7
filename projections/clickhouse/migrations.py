"""Applies the numbered files in `schema/` that a database lacks."""

import re
from importlib.resources import files

from clickhouse_connect.driver import Client

from amends.domain.errors import TooNew

_FOLDER = files("amends.projections") / "schema"

COMPLETE_MARK = "complete"  # A rebuild creates this empty table in its database when it is done.
CURRENT_DATABASE = (
    "SELECT greatest(max(database), {prefix:String}) FROM system.tables "
    f"WHERE startsWith(database, concat({{prefix:String}}, '@')) AND name = '{COMPLETE_MARK}'"
)


def migrate_current(client: Client, prefix: str) -> str:
    """Migrate the ledger's current database (see `generations`), and return its name."""
    [(name,)] = client.query(CURRENT_DATABASE, {"prefix": prefix}).result_rows
    migrate(client, name)
    return str(name)


def migrate(client: Client, database: str) -> None:
    if not client.command(f"EXISTS DATABASE `{database}`"):
        client.command(f"CREATE DATABASE IF NOT EXISTS `{database}`")
    client.database = database
    if not client.command("EXISTS TABLE schema_versions"):
        client.command(
            "CREATE TABLE IF NOT EXISTS schema_versions (version UInt32) "
            "ENGINE = MergeTree ORDER BY version "
            "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1"
        )
    [(stored,)] = client.query("SELECT max(version) FROM schema_versions").result_rows
    scripts = {int(file.name.split("_")[0]): file for file in _FOLDER.iterdir()}
    if stored > max(scripts):
        raise TooNew(f"The database {database}", "schema", stored, max(scripts))

    for version in sorted(version for version in scripts if version > stored):
        for statement in statements_in(scripts[version].name):
            client.command(statement)
        # `client.insert` would import pandas, which takes longer than all the migrations.
        client.command(f"INSERT INTO schema_versions SELECT {version}")


def statements_in(file_name: str) -> list[str]:
    text = (_FOLDER / file_name).read_text(encoding="utf-8")
    text = re.sub(r"^\s*--.*\n", "", text, flags=re.MULTILINE)
    return list(filter(str.strip, text.split(";\n")))
