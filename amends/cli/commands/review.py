"""The commands with which people settle what a script must not."""

from typing import TYPE_CHECKING, Any

import click

from amends.cli import options
from amends.domain.errors import Misuse

if TYPE_CHECKING:
    from amends.domain.actions.selection import Selection
    from amends.domain.undo.decisions import Verdict


@click.group(cls=options.InOrder)
def review() -> None:
    """See what waits for a person, and settle it.

    A verdict takes ids, or a selection with --expect. Without --expect a selection is a dry run.

    \b
    Example:
      amends review list --owner payments
      amends review approve call-17:003
    """


@review.command("list")
@options.selection
@options.limit(10_000)
@options.as_json
def list_(selection: "Selection", limit: int, as_json: bool) -> None:
    """List the review queue, by deadline.

    \b
    Example:
      amends review list --reason superseded
    """
    from amends.app.review import review_queue as review_queue_views
    from amends.cli import session
    from amends.cli.views import review as review_views

    limit = limit if as_json else min(limit, review_views.MOST_ROWS)
    answer = session.call(review_queue_views.list_reviews, selection, limit)
    options.warn(answer, as_json)
    (session.print_json if as_json else review_views.queue)(answer)


# What every verdict takes.
_verdict = options.together(
    click.argument("action_ids", metavar="[ID]...", nargs=-1),
    options.selection,
    click.option("--expect", type=int, metavar="N", help="Do it, if it is for exactly N."),
    click.option("--dry-run", is_flag=True, help="Only show what it would do."),
    options.by,
    options.note,
    options.as_json,
)


@review.command()
@_verdict
@click.option("--params", metavar="JSON", help="An object to lay over each action's params.")
@options.max_failures
@options.no_wait
def approve(params: str | None, **given: Any) -> int:
    """Run the compensator, in spite of the reason for review. Or let a proposal run.

    A dry run shows each text that would be sent. Of several messages to one recipient only one
    is corrected, and nobody who opted out is written to.

    \b
    Example:
      amends review approve --incident nov-5 --class 4
      amends review approve call-17:003 --params '{"message": "Your table is at 19:00."}'
    """
    return _give("approve", params=_object(params), **given)


@review.command()
@_verdict
def reject(**given: Any) -> int:
    """Turn the undo down, so that the action is kept. A proposal is cancelled.

    \b
    Example:
      amends review reject call-17:003 --note "the text was right"
    """
    return _give("reject", **given)


@review.command()
@_verdict
@click.option(
    "--outcome",
    type=click.Choice(["cancelled", "reversed", "compensated", "recorded"]),
    default="compensated",
    show_default=True,
)
def done(**given: Any) -> int:
    """Record an outcome that you reached by hand.

    \b
    Example:
      amends review done call-17:002 --outcome reversed --note "refunded by bank transfer"
    """
    return _give("done", **given)


@review.command()
@_verdict
@options.max_failures
@options.no_wait
def retry(**given: Any) -> int:
    """Decide it again: with a new key after failed, the same key after unknown.

    \b
    Example:
      amends review retry --incident nov-5 --undo-state failed --expect 12
    """
    return _give("retry", **given)


@click.command()
@_verdict
def keep(**given: Any) -> int:
    """Let open actions stand, whether or not anyone asked to undo them.

    \b
    Example:
      amends keep --incident nov-5 --tool add_note --expect 31 --note "harmless"
    """
    return _give("keep", **given)


def _give(verdict: "Verdict", as_json: bool, **given: Any) -> int:
    from dataclasses import replace

    from amends.app.review import verdicts
    from amends.cli import session
    from amends.cli.views import review as review_views
    from amends.cli.views.cells import progress_bar

    def run(asked: verdicts.VerdictRequest) -> verdicts.Judged:
        with progress_bar("Settling") as show:
            return session.call(verdicts.judge, asked, show)

    asked = verdicts.VerdictRequest(verdict, **given)
    several = verdict == "approve" and len(asked.action_ids) > 1
    shows_first = asked.expect is None and (several or not asked.action_ids)
    if shows_first and options.can_ask(as_json) and not asked.dry_run:
        answer = run(replace(asked, dry_run=True))
        options.warn(answer, as_json)
        if answer["obstacles"]:
            review_views.dry_run(answer, [])
            return 0
        review_views.proposal(answer)
        if not options.confirm(answer["open"]):
            return 0
        asked = replace(asked, expect=answer["open"], digest=answer["digest"])

    answer = run(asked)
    options.warn(answer, as_json)
    if as_json:
        session.print_json(answer)
    elif answer["executed"]:
        review_views.judged(answer)
    else:
        review_views.dry_run(answer, options.as_typed(answer["selection"]))
    return options.SOME_LEFT if answer.get("still_open") else 0


def _object(text: str | None) -> dict[str, Any]:
    from amends.domain.values import exact_json

    try:
        found = {} if text is None else exact_json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Misuse(f"--params is not JSON: {error}") from None
    if not isinstance(found, dict):
        raise Misuse("--params should be an object, such as '{\"amount\": 7.50}'.")
    return found
