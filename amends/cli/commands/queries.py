"""The commands that only read."""

from typing import TYPE_CHECKING

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import command

if TYPE_CHECKING:
    from amends.domain.actions.selection import Selection


@command("blast-radius", example="amends blast-radius --prompt-version p-412 --from 4h --to 30m")
@options.selection
@click.option(
    "--by",
    default="class,tool",
    metavar="FIELD,...",
    show_default=True,
    help="Group by fields of an action, args.NAME, undo_state, hour or day.",
)
@options.as_csv
def blast_radius(selection: "Selection", by: str, as_csv: bool, as_json: bool) -> None:
    """Count what a version did in a time window."""
    from amends.app.queries import many_actions
    from amends.text import spreadsheets

    fields = _split_fields(by)
    answer = session.call(many_actions.blast_radius, selection, fields)
    output.warn(answer, as_json)
    if as_json:
        output.print_json(answer)
    elif as_csv:
        columns = [*fields, "actions", "calls", "open", "amounts"]
        sums = {"open": "amounts", "moved": "moved"}
        output.print_bytes(spreadsheets.with_money_as_csv(columns, sums, answer["groups"]))
    else:
        views.queries.print_blast_radius(answer, fields)


@command(example="amends actions --prompt-version p-412 --class 3 --open")
@options.selection
@click.option("--open", "only_open", is_flag=True, help="Only actions that are still open.")
@options.limit(100)
@options.as_csv
def actions(
    selection: "Selection", only_open: bool, limit: int, as_csv: bool, as_json: bool
) -> None:
    """List actions, oldest first."""
    from amends.app.queries import many_actions
    from amends.text import spreadsheets

    answer = session.call(many_actions.list_actions, selection, only_open, limit)
    output.warn(answer, as_json)
    rows, total = answer["actions"], answer["total"]
    if as_json:
        output.print_json(answer)
    elif as_csv:
        output.print_bytes(spreadsheets.actions_as_csv(rows))
        if len(rows) < total:
            click.echo(f"The oldest {len(rows)} of {total}. --limit lists more.", err=True)
    else:
        views.queries.print_actions(answer, selection.as_json())


@command(example="amends find '(202) 555-0162'")
@click.argument("text")
@click.option("--tenant", metavar="ID", help="Search only this tenant.")
@options.limit(20)
def find(text: str, tenant: str | None, limit: int, as_json: bool) -> None:
    """Find actions by what a customer gives you, newest first.

    TEXT is an action id, call, ref, target, subject, e-mail address, phone number, or any value in
    an action's arguments. Letter case and a phone number's punctuation do not matter.
    """
    from amends.app.queries import search

    answer = session.call(search.find, text, tenant, limit)
    output.print_answer(answer, as_json, views.search.print_found)


@command(example="amends show call-17:003")
@click.argument("action_id", metavar="ID")
@click.option("--tenant", metavar="ID", help="Needed if several tenants have this action id.")
def show(action_id: str, tenant: str | None, as_json: bool) -> None:
    """Show one action, its undo and its timeline."""
    from amends.app.queries import one_action

    answer = session.call(one_action.show, action_id, tenant)
    output.print_answer(answer, as_json, views.queries.print_action)


@command(example="amends orphans --tenant store-117")
@options.selection
@options.limit(10_000)
def orphans(selection: "Selection", limit: int, as_json: bool) -> None:
    """List the actions whose cause was undone."""
    from amends.app.queries import many_actions

    answer = session.call(many_actions.list_orphans, selection, limit)
    output.warn(answer, as_json)
    output.print_answer(answer, as_json, views.queries.print_orphans)


@command(example="amends stats --from 7d --by prompt_version")
@options.selection
@click.option("--by", metavar="FIELD,...", help="Also group by these, as blast-radius does.")
def stats(selection: "Selection", by: str | None, as_json: bool) -> None:
    """Show volume, undo rate, missed windows, failures, orphans and time to undo."""
    from amends.app.queries import many_actions

    fields = _split_fields(by) if by else []
    answer = session.call(many_actions.stats, selection, fields)
    output.warn(answer, as_json)
    output.print_answer(answer, as_json, lambda stats: views.queries.print_stats(stats, fields))


@command(example="amends rejects --limit 10")
@options.limit(100)
def rejects(limit: int, as_json: bool) -> None:
    """List the latest events that could not be read."""
    from amends.app.queries import many_actions

    answer = session.call(many_actions.list_rejects, limit)
    output.print_answer(answer, as_json, views.queries.print_rejects)


@command(example='amends sql "SELECT tool, count() FROM agent_actions WHERE open GROUP BY tool"')
@click.argument("query")
@options.as_csv
def sql(query: str, as_csv: bool, as_json: bool) -> None:
    """Run a read-only ClickHouse SQL query.

    The view agent_actions has one row for each action.
    """
    from amends.app.queries import many_actions
    from amends.text import spreadsheets

    answer = session.call(many_actions.run_sql, query)
    if as_json:
        output.print_json(answer)
    elif as_csv:
        output.print_bytes(spreadsheets.as_csv(answer["columns"], answer["rows"]))
    else:
        views.queries.print_sql(answer)


@command(example='amends status --check || echo "amends needs someone"')
@click.option("--check", is_flag=True, help="Exit 3 if anything needs a person.")
def status(check: bool, as_json: bool) -> int:
    """Show the set-up, each role's lag, and what needs a person.

    These need a person: a failed or unknown undo, an overdue review or approval, a paused incident,
    a request to undo an irreversible action, an event rejected in the last hour, and a lag of over
    a minute.
    """
    from amends.app.queries import health

    answer = session.call(health.status)
    output.print_answer(answer, as_json, views.queries.print_status)
    return options.NEEDS_ATTENTION if check and answer["problems"] else 0


def _split_fields(by: str) -> list[str]:
    return list(dict.fromkeys(field.strip() for field in by.split(",")))
