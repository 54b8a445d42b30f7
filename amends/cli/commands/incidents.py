"""The commands that steer an incident."""

import click

from amends.cli import options


@click.group(cls=options.OrderedGroup)
def incident() -> None:
    """Follow a bulk undo to its end.

    Every confirmed undo of more than one id is an incident. `undo --name` names it.

    \b
    Example:
      amends incident show nov-5
    """


@incident.command("list")
@options.limit(20)
@options.as_json
def list_(limit: int, as_json: bool) -> None:
    """List incidents, newest first.

    \b
    Example:
      amends incident list
    """
    from amends.app.incidents import lifecycle
    from amends.cli import output, session, views

    answer = session.call(lifecycle.list_incidents, limit)
    output.print_answer(answer, as_json, views.incidents.print_list)


@incident.command()
@click.argument("name")
@options.as_json
def show(name: str, as_json: bool) -> None:
    """Say how far it is, and what is next.

    \b
    Example:
      amends incident show nov-5
    """
    from amends.app.incidents import lifecycle
    from amends.cli import output, session, views

    answer = session.call(lifecycle.show, name)
    output.print_answer(answer, as_json, views.incidents.print_incident)


@incident.command()
@click.argument("name")
@options.by
@options.note
@options.as_json
def pause(name: str, by: str, note: str | None, as_json: bool) -> None:
    """Start no more of its undos. Calls that are out will finish.

    \b
    Example:
      amends incident pause nov-5 --note "the window looks too wide"
    """
    from amends.app.incidents import lifecycle
    from amends.cli import output, session, views

    answer = session.call(lifecycle.pause, name, by, note)
    output.print_answer(answer, as_json, views.incidents.print_incident)


@incident.command()
@click.argument("name")
@click.option(
    "--max-failures",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="Pause again after this many.  [default: as before]",
)
@options.by
@options.note
@options.as_json
def resume(name: str, max_failures: int | None, by: str, note: str | None, as_json: bool) -> int:
    """Go on after a pause, and count failures from zero.

    Exits 3 if some of its actions are still open afterwards.

    \b
    Example:
      amends incident resume nov-5
    """
    from amends.app.incidents import lifecycle
    from amends.cli import output, session, views

    with output.progress_bar("Undoing") as progress:
        answer = session.call(lifecycle.resume, name, by, note, max_failures, progress=progress)
    output.print_answer(answer, as_json, views.incidents.print_incident)
    return options.NEEDS_ATTENTION if answer["open"] else 0


@incident.command()
@click.argument("name")
@options.as_json
def report(name: str, as_json: bool) -> None:
    """Print its report, as Markdown.

    \b
    Example:
      amends incident report nov-5 > nov-5.md
    """
    from amends.app.incidents import incident_report
    from amends.cli import output, session
    from amends.cli.views import report_page

    answer = session.call(incident_report.report, name)
    page = report_page.page(answer)
    if as_json:
        output.print_json({**answer, "markdown": page})
    else:
        click.echo(page, nl=False)


@incident.command()
@click.argument("name")
@click.option("--cause", required=True, metavar="TEXT", help="What went wrong.")
@click.option("--test", required=True, metavar="TEXT", help="The new test that would catch it.")
@options.by
@options.as_json
def close(name: str, cause: str, test: str, by: str, as_json: bool) -> None:
    """Record its cause and its new test. Refused while anything in it is open or new.

    \b
    Example:
      amends incident close nov-5 --cause "p-412 read slots in UTC" --test test_slot_zones
    """
    from amends.app.incidents import lifecycle
    from amends.cli import output, session, views

    answer = session.call(lifecycle.close, name, by, cause, test)
    output.print_answer(answer, as_json, views.incidents.print_incident)
