"""The commands for before the act: freezes, limits and proposals."""

import os
from contextlib import suppress
from functools import wraps
from itertools import product
from typing import TYPE_CHECKING, Any

import click

from amends.cli import options
from amends.ledger.errors import AmendsError, Misuse, explain, quoted

if TYPE_CHECKING:
    from amends.ledger.controls import Match
    from amends.ledger.selection import Selection

_FIELDS = ("agent_id", "tool", "prompt_version", "tenant_id")


def _matching(command: options.Command) -> options.Command:
    """Add the four filters, and pass them on as `matches`: one for each way to combine them."""

    @wraps(command)
    def with_matches(**arguments: Any) -> Any:
        from pydantic import ValidationError

        from amends.ledger.controls import Match

        given = [dict.fromkeys(arguments.pop(field)) or [None] for field in _FIELDS]
        try:
            matches = [Match(**dict(zip(_FIELDS, one, strict=True))) for one in product(*given)]
        except ValidationError as error:
            field, _, why = explain(error).partition(":")
            raise Misuse(f"{options.FLAGS[field]}:{why}.") from None
        _warn_of_slips(matches)
        return command(matches=matches, **arguments)

    for field in reversed(_FIELDS):
        with_matches = click.option(
            options.FLAGS[field], field, multiple=True, metavar="NAME", help=f"Only this {field}."
        )(with_matches)
    return with_matches


def _warn_of_slips(matches: "list[Match]") -> None:
    from amends.app.settings import Settings

    with suppress(AmendsError):
        listed = Settings.from_environment(os.environ).load_catalog().tools
        for tool in {each.tool for each in matches} - {None, *listed} if listed else ():
            click.echo(f"Warning: the catalog does not list the tool {quoted(tool)}.", err=True)


_switch = options.together(
    _matching,
    click.option("--executor", is_flag=True, help="Only the running of proposals."),
    click.option("--undo", is_flag=True, help="Every compensator, and nothing else."),
    options.by,
    options.note,
    options.as_json,
)


@click.command()
@_switch
def freeze(**given: Any) -> None:
    """Stop agents' writes, the executor, or all undos.

    A write is stopped if it matches every filter that is given, and a filter may be repeated.
    Running agents obey within 2 seconds. Reads go on, and proposals stay held.

    \b
    Example:
      amends freeze --prompt-version p-412 --note "books the wrong hour"
      amends freeze --executor
    """
    _set(True, **given)


@click.command()
@_switch
def unfreeze(**given: Any) -> None:
    """Lift a freeze, named as it was set. A worker then carries out what has waited.

    \b
    Example:
      amends unfreeze --prompt-version p-412
    """
    _set(False, **given)


def _set(
    frozen: bool,
    matches: "list[Match]",
    executor: bool,
    undo: bool,
    by: str,
    note: str | None,
    as_json: bool,
) -> None:
    from amends.app import freezing
    from amends.cli import control_views, session

    is_filtered = any(value for _, value in matches[0])
    if not (is_filtered or executor or undo):
        raise Misuse("Say what: --agent, --tool, --prompt-version, --tenant, --executor or --undo.")
    if undo and is_filtered:
        raise Misuse(
            "--undo is for all undos, and takes no filter. To stop some: `incident pause`."
        )
    if is_filtered or executor:
        answer = session.call_on_log(freezing.freeze, matches, executor, frozen, by, note)
        if "warning" in answer:
            session.log.warning(answer["warning"])
    if undo:
        answer = session.call(freezing.freeze_undos, frozen, by, note)
    else:
        try:
            answer = session.call(freezing.list_freezes)
        except AmendsError as error:
            session.log.warning("it is done, but undos may be frozen too", reason=str(error))
    (session.print_json if as_json else control_views.freezes)(answer)


@click.group(cls=options.InOrder)
def limit() -> None:
    """Cap what agents may do, by money or by count.

    \b
    Example:
      amends limit set refunds --tool refund_card --amount 5000 --currency USD --per 1d
    """


@limit.command("set")
@click.argument("name")
@_matching
@click.option("--amount", metavar="X", help="At most this much money, in major units.")
@click.option("--currency", metavar="C", help="Of the amount. No other gets past the limit.")
@click.option("--count", type=int, metavar="N", help="At most this many writes.")
@click.option("--per", metavar="PERIOD", help="In any period this long.  [default: in all]")
@options.by
@options.note
@options.as_json
def set_(matches: "list[Match]", as_json: bool, **given: Any) -> None:
    """Set a limit, for all agents together. 0 stops all that it matches.

    Setting a name again replaces its filters and its cap, and keeps what it has used.

    \b
    Example:
      amends limit set canary --prompt-version p-413 --count 200
    """
    from amends.app import limiting
    from amends.cli import control_views, session

    if len(matches) > 1:
        raise Misuse("A limit takes each filter once. Set one limit for each.")
    asked = limiting.LimitRequest(match=matches[0], **given)
    answer = session.call_on_log(limiting.set_limit, asked)
    (session.print_json if as_json else control_views.limits)(answer)


@limit.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """List the limits, and what each has used.

    \b
    Example:
      amends limit list
    """
    from amends.app import limiting
    from amends.cli import control_views, session

    (session.print_json if as_json else control_views.limits)(session.call(limiting.list_limits))


@limit.command()
@click.argument("name")
@options.by
@options.as_json
def remove(name: str, by: str, as_json: bool) -> None:
    """Remove a limit. Set again, it starts from nothing.

    \b
    Example:
      amends limit remove canary
    """
    from amends.app import limiting
    from amends.cli import control_views, session

    answer = session.call_on_log(limiting.remove_limit, name, by)
    (session.print_json if as_json else control_views.limits)(answer)


@click.command()
@options.selection
@options.limit(100)
@options.as_json
def proposals(selection: "Selection", limit: int, as_json: bool) -> None:
    """List the proposed actions that have yet to run, with their countdowns.

    `amends undo ID` withdraws one.

    \b
    Example:
      amends proposals --tool send_text
    """
    from amends.app.proposals import list_proposals
    from amends.cli import control_views, session

    answer = session.call(list_proposals, selection, limit)
    (session.print_json if as_json else control_views.proposals)(answer)
