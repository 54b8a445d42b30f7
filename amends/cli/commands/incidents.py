"""The commands that manage incidents."""

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import Group


@click.group(cls=Group, example="amends incident show nov-5")
def incident() -> None:
    """Track, pause, resume and close bulk undos.

    Every confirmed undo of a selection or of several ids is an incident. `undo --name` names it.
    """


@incident.command("list", example="amends incident list")
@options.limit(20)
def list_(limit: int, as_json: bool) -> None:
    """List incidents, newest first."""
    from amends.app.incidents import lifecycle

    answer = session.call(lifecycle.list_incidents, limit)
    output.print_answer(answer, as_json, views.incidents.print_list)


@incident.command(example="amends incident show nov-5")
@click.argument("name")
def show(name: str, as_json: bool) -> None:
    """Show an incident's progress, and the next step."""
    from amends.app.incidents import lifecycle

    answer = session.call(lifecycle.show, name)
    output.print_answer(answer, as_json, views.incidents.print_incident)


@incident.command(example='amends incident pause nov-5 --note "the window looks too wide"')
@click.argument("name")
@options.by
@options.note
def pause(name: str, by: str, note: str | None, as_json: bool) -> None:
    """Pause an incident's undos. Those already running will finish."""
    from amends.app.incidents import lifecycle

    answer = session.call(lifecycle.pause, name, by, note)
    output.print_answer(answer, as_json, views.incidents.print_incident)


@incident.command(example="amends incident resume nov-5")
@click.argument("name")
@click.option(
    "--max-failures",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="Pause again after this many undos have failed.  [default: as before]",
)
@options.by
@options.note
def resume(name: str, max_failures: int | None, by: str, note: str | None, as_json: bool) -> int:
    """Resume a paused incident, and reset its count of failures.

    Exits 3 if some of its actions are still open afterwards.
    """
    from amends.app.incidents import lifecycle

    with output.progress_bar("Undoing") as progress:
        answer = session.call(lifecycle.resume, name, by, note, max_failures, progress=progress)
    output.print_answer(answer, as_json, views.incidents.print_incident)
    return options.NEEDS_ATTENTION if answer["open"] else 0


@incident.command(example="amends incident report nov-5 > nov-5.md")
@click.argument("name")
def report(name: str, as_json: bool) -> None:
    """Print an incident's report as Markdown."""
    from amends.app.incidents import incident_report
    from amends.cli.views import report_page

    answer = session.call(incident_report.build_report, name)
    page = report_page.to_markdown(answer)
    if as_json:
        output.print_json({**answer, "markdown": page})
    else:
        click.echo(page, nl=False)


@incident.command(example="amends incident customers nov-5 > nov-5.csv")
@click.argument("name")
def customers(name: str, as_json: bool) -> None:
    """Print a CSV for support, with a row for each customer.

    A row says what was done, what was undone, and what is left. Actions with no subject get a row
    for each call, or else for each action.
    """
    from amends.app.incidents.customers import as_csv, list_customers

    answer = session.call(list_customers, name)
    output.print_answer(answer, as_json, lambda found: output.print_bytes(as_csv(found)))
    if (behind := answer["as_of"]["behind"]) and not as_json:
        click.echo(f"Warning: the list lacks the log's last {behind:,} events.", err=True)


@incident.command(
    example='amends incident close nov-5 --cause "p-412 read slots in UTC" --test test_slot_zones'
)
@click.argument("name")
@click.option("--cause", required=True, metavar="TEXT", help="What went wrong.")
@click.option("--test", required=True, metavar="TEXT", help="The new test that would catch it.")
@options.by
def close(name: str, cause: str, test: str, by: str, as_json: bool) -> None:
    """Close an incident, recording its cause and a new test.

    This is refused while any of its actions is open, while new actions match its selection, and
    if it is closed already.
    """
    from amends.app.incidents import lifecycle

    answer = session.call(lifecycle.close, name, by, cause, test)
    output.print_answer(answer, as_json, views.incidents.print_incident)
