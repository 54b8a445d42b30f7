"""The commands that stop or delay writes: freezes, limits and proposals."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial, wraps
from itertools import product
from typing import TYPE_CHECKING, Any

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import Group, command
from amends.domain.errors import Misuse, Unavailable, explain_validation

if TYPE_CHECKING:
    from amends.app.queries.filters import WithWarnings
    from amends.domain.actions.selection import Selection
    from amends.domain.gate.controls import WriteFilter

_FIELDS = ("agent_id", "tool", "prompt_version", "tenant_id")
_UNCHECKED = "It is done, but the filters' spelling was not checked."


def _match_options(callback: options.Callback) -> options.Callback:
    """Add the four filter options, and pass every combination of their values as `matches`."""

    @wraps(callback)
    def with_matches(**arguments: Any) -> Any:
        from pydantic import ValidationError

        from amends.domain.gate.controls import WriteFilter

        values = [dict.fromkeys(arguments.pop(field)) or [None] for field in _FIELDS]
        rows = (dict(zip(_FIELDS, row, strict=True)) for row in product(*values))
        try:
            matches = [WriteFilter(**row) for row in rows]
        except ValidationError as error:
            field, _, why = explain_validation(error).partition(":")
            raise Misuse(f"{options.FLAGS[field]}:{why}.") from None
        return callback(matches=matches, **arguments)

    for field in reversed(_FIELDS):
        with_matches = click.option(
            options.FLAGS[field], field, multiple=True, metavar="NAME", help=f"Only this {field}."
        )(with_matches)
    return with_matches


_freeze_options = options.combine(
    _match_options,
    click.option("--all", "everything", is_flag=True, help="Every write by every agent."),
    click.option("--executor", is_flag=True, help="Only proposals, which amends itself runs."),
    click.option("--undo", is_flag=True, help="All undos. Agents' writes are not affected."),
    options.by,
    options.note,
)


@command(
    example=[
        'amends freeze --prompt-version p-412 --note "books the wrong hour"',
        "amends freeze --executor",
    ]
)
@_freeze_options
def freeze(**arguments: Any) -> None:
    """Stop agents' writes, proposals, or all undos.

    A write is stopped if it matches all the filters. Repeat a filter to give it several values.
    Running agents obey within 2 seconds. Reads are not stopped, and matching proposals wait.
    """
    _set_frozen(True, **arguments)


@command(example="amends unfreeze --prompt-version p-412")
@_freeze_options
def unfreeze(**arguments: Any) -> None:
    """Lift a freeze, given the same options that set it. Whatever was waiting then runs."""
    _set_frozen(False, **arguments)


def _set_frozen(
    frozen: bool,
    matches: "list[WriteFilter]",
    everything: bool,
    executor: bool,
    undo: bool,
    by: str,
    note: str | None,
    as_json: bool,
) -> None:
    from amends.app.gate import freezes
    from amends.cli import optional_queries

    is_filtered = any(value for _, value in matches[0])
    if everything and (is_filtered or executor or undo):
        raise Misuse("--all cannot be combined with filters, --executor or --undo. Run it alone.")
    if not (is_filtered or everything or executor or undo):
        raise Misuse(
            "Give --agent, --tool, --prompt-version, --tenant, --all, --executor or --undo."
        )
    if undo and is_filtered:
        raise Misuse(
            "--undo takes no filter. To stop only some undos, use `amends incident pause`."
        )
    warnings, request = [], (matches, executor, frozen, by, note)
    if is_filtered or everything or executor:
        answer = session.call_on_gate(freezes.freeze, *request)
        warnings += answer["warnings"]
    if undo:
        answer = session.call(freezes.freeze_undos, frozen, by, note)
    else:
        try:
            again = partial(session.call_with_database, freezes.freeze, *request)
            listing = partial(_list_corrected, freezes.list_freezes, again if frozen else None)
            answer = optional_queries.call_with_timeout(listing)
        except Unavailable as error:
            warnings.append(f"{_UNCHECKED} Undos may be frozen too. {error}")
    _print_with_warnings(answer, answer["freezes"], warnings, as_json, views.gate.print_freezes)


def _list_corrected(
    list_rules: Callable[..., Awaitable[Any]], again: Callable[[], Any] | None
) -> Any:
    """List the rules. Unless AMENDS_URL is set, the new ones were set without the database. So if
    one matches nothing, set them `again` with it, which corrects their spelling."""
    answer = session.call(list_rules)
    if again and answer["warnings"] and not session.find_server(include_local=False):
        warnings = again()["warnings"]
        answer = session.call(list_rules)
        answer["warnings"] += warnings
    return answer


def _print_with_warnings(
    answer: "WithWarnings",
    rows: "Sequence[WithWarnings]",
    warnings: list[str],
    as_json: bool,
    view: Callable[[Any], None],
) -> None:
    """Print the answer. A row's own warnings appear beside the row, and the others on stderr."""
    answer["warnings"] = list(dict.fromkeys([*warnings, *answer.get("warnings", ())]))
    inline = {text for row in rows for text in row.get("warnings", ())}
    output.warn({"warnings": [text for text in answer["warnings"] if text not in inline]}, as_json)
    output.print_answer(answer, as_json, view)


@click.group(
    cls=Group,
    example="amends limit set refunds --tool refund_card --amount 5000 --currency USD --per 1d",
)
def limit() -> None:
    """Cap what agents may do, by money or by count."""


@limit.command("set", example="amends limit set canary --prompt-version p-413 --count 200")
@click.argument("name")
@_match_options
@click.option("--amount", metavar="X", help="At most this much money, such as 49.90.")
@click.option("--currency", metavar="C", help="The amount's currency. Others are refused.")
@click.option("--count", type=int, metavar="N", help="At most this many writes.")
@click.option("--per", metavar="PERIOD", help="In any such period, as 1d.  [default: in total]")
@options.by
@options.note
def set_(matches: "list[WriteFilter]", as_json: bool, **arguments: Any) -> None:
    """Set a limit that all agents share. A limit of 0 stops every matching write.

    Setting an existing limit again replaces its filters and its cap, but keeps its usage so far.
    """
    from amends.app.gate import limits, spellings
    from amends.cli import optional_queries

    if len(matches) > 1:
        raise Misuse("A limit takes each filter only once. Set a separate limit for each value.")
    request = limits.LimitRequest(match=matches[0], **arguments)
    with_database = partial(session.call_with_database, limits.set_limit, request)
    if spellings.may_be_a_list(request.match):
        answer = with_database()
    else:
        answer = session.call_on_gate(limits.set_limit, request)
    warnings = answer["warnings"]
    if any(value for _, value in request.match):
        try:
            listing = partial(_list_corrected, limits.list_limits, with_database)
            answer = optional_queries.call_with_timeout(listing)
        except Unavailable as error:
            warnings.append(f"{_UNCHECKED} {error}")
    _print_with_warnings(answer, answer["limits"], warnings, as_json, views.gate.print_limits)


@limit.command("list", example="amends limit list")
def list_(as_json: bool) -> None:
    """List the limits, and how much of each is used."""
    from amends.app.gate import limits
    from amends.cli import session, views

    answer = session.call(limits.list_limits)
    _print_with_warnings(answer, answer["limits"], [], as_json, views.gate.print_limits)


@limit.command(example="amends limit remove canary")
@click.argument("name")
@options.by
def remove(name: str, by: str, as_json: bool) -> None:
    """Remove a limit, and forget how much of it was used."""
    from amends.app.gate import limits

    answer = session.call_on_gate(limits.remove_limit, name, by)
    output.print_answer(answer, as_json, views.gate.print_limits)


@command(example="amends proposals --tool send_text")
@options.selection
@options.limit(100)
def proposals(selection: "Selection", limit: int, as_json: bool) -> None:
    """List the proposals that have yet to run, with countdowns.

    To withdraw a proposal, run `amends undo ID`.
    """
    from amends.app.gate.proposals import list_proposals

    answer = session.call(list_proposals, selection, limit)
    output.warn(answer, as_json)
    output.print_answer(answer, as_json, views.gate.print_proposals)
