"""The commands for the review queue, where a person decides what amends must not decide alone."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from amends.cli import options, output, session, views
from amends.cli.command_classes import Group, command
from amends.domain.errors import Misuse

if TYPE_CHECKING:
    from amends.domain.actions.selection import Selection
    from amends.domain.undo.decisions import Verdict


@click.group(
    cls=Group, example=["amends review list --owner payments", "amends review approve call-17:003"]
)
def review() -> None:
    """List the actions that wait for a person, and decide on them.

    Choose actions by id, or by filters with --expect. Filters without --expect give a dry run.
    """


@review.command("list", example="amends review list --reason superseded")
@options.selection
@options.limit(10_000)
def list_(selection: "Selection", limit: int, as_json: bool) -> None:
    """List the review queue, by deadline."""
    from amends.app.review import review_queue

    limit = limit if as_json else min(limit, views.review.MOST_ROWS)
    answer = session.call(review_queue.list_reviews, selection, limit)
    output.warn(answer, as_json)
    output.print_answer(answer, as_json, views.review.print_queue)


_verdict_options = options.combine(
    click.argument("action_ids", metavar="[ID]...", nargs=-1),
    options.selection,
    click.option("--expect", type=int, metavar="N", help="Go ahead if exactly N actions match."),
    click.option("--dry-run", is_flag=True, help="Only show what it would do."),
    click.option(
        "--waiting",
        type=click.Choice(["hold", "release"]),
        help="Send the undos that wait for these actions to review, or let them go ahead. "
        "By default they go to review if the action stays in effect.",
    ),
    options.by,
    options.note,
)


@review.command(
    example=[
        "amends review approve --incident nov-5 --class 4",
        'amends review approve call-17:003 --params \'{"message": "Your table is at 19:00."}\'',
    ]
)
@_verdict_options
@click.option("--params", metavar="JSON", help="A JSON object that overrides each action's params.")
@options.max_failures
@options.no_wait
def approve(params: str | None, **arguments: Any) -> int:
    """Go ahead with an undo in review, or let a proposal run.

    A dry run shows each correction that would be sent. A recipient of several wrong messages gets
    one correction, and a recipient who opted out gets none.
    """
    return _give_verdict("approve", params=_parse_params(params), **arguments)


@review.command(example='amends review reject call-17:003 --note "the text was right"')
@_verdict_options
def reject(**arguments: Any) -> int:
    """Reject an undo and keep the action, or cancel a proposal."""
    return _give_verdict("reject", **arguments)


@review.command(
    example='amends review done call-17:002 --outcome reversed --note "refunded by bank transfer"'
)
@_verdict_options
@click.option(
    "--outcome",
    type=click.Choice(["cancelled", "reversed", "compensated", "recorded"]),
    default="compensated",
    show_default=True,
    help="It never took effect, you undid it, you made up for it, or nothing needed undoing.",
)
def done(**arguments: Any) -> int:
    """Record that you dealt with an action by hand."""
    return _give_verdict("done", **arguments)


@review.command(example="amends review retry --incident nov-5 --undo-state failed --expect 12")
@_verdict_options
@options.max_failures
@options.no_wait
def retry(**arguments: Any) -> int:
    """Try an undo again. The idempotency key is new after `failed`, the same after `unknown`."""
    return _give_verdict("retry", **arguments)


@command(example='amends keep --incident nov-5 --tool add_note --expect 31 --note "harmless"')
@_verdict_options
def keep(**arguments: Any) -> int:
    """Close open actions without undoing them. No undo needs to have been requested."""
    return _give_verdict("keep", **arguments)


def _give_verdict(verdict: "Verdict", as_json: bool, **arguments: Any) -> int:
    from amends.app.review import verdicts

    def run(request: verdicts.VerdictRequest) -> verdicts.VerdictResult:
        with output.progress_bar("Settling") as progress:
            return session.call(verdicts.give_verdict, request, progress)

    request = verdicts.VerdictRequest(verdict, **arguments)
    approves_several = verdict == "approve" and len(request.action_ids) > 1
    needs_preview = request.expect is None and (approves_several or not request.action_ids)
    if needs_preview and output.can_prompt(as_json) and not request.dry_run:
        answer = run(replace(request, dry_run=True))
        output.warn(answer, as_json)
        if answer["obstacles"]:
            views.review.print_dry_run(answer, [])
            return 0
        views.review.print_plan(answer)
        if not output.confirm(answer["open"]):
            return 0
        request = replace(request, expect=answer["open"], digest=answer["digest"])

    answer = run(request)
    output.warn(answer, as_json)
    if as_json:
        output.print_json(answer)
    elif answer["executed"]:
        views.review.print_result(answer)
    else:
        views.review.print_dry_run(answer, options.rerun_args(answer["selection"]))
    return options.NEEDS_ATTENTION if answer.get("still_open") else 0


def _parse_params(text: str | None) -> dict[str, Any]:
    from amends.domain.values import exact_json

    try:
        params = {} if text is None else exact_json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Misuse(f"--params is not JSON: {error}") from None
    if not isinstance(params, dict):
        raise Misuse("--params should be an object, such as '{\"amount\": 7.50}'.")
    return params
