"""Twins are several ids for one effect. One call closes them all."""

from amends.ledger.actions import Action
from amends.ledger.decisions import UNDONE, Decision, Undos
from amends.ledger.events import STATUSES
from amends.ledger.scene import Scene


def covers(undo: Decision, action: Action) -> bool:
    """Whether a twin's undo took this action back too. Cancelling a hold undoes no commit."""
    reached = STATUSES.index(undo.rested_on or "committed")
    return undo.state in UNDONE and reached >= STATUSES.index(action.status)


def close_twin(undo: Decision, twin: Action, by: Decision) -> Decision | None:
    """One call closes every id of its effect."""
    if undo.state in (*UNDONE, "running") or not covers(by, twin):
        return None
    detail = f"undone as {by.action_id}"
    shared = {"by": by.by, "ref": by.ref, "rested_on": by.rested_on, "cause": None}
    return undo.then("decided", by.state, by.at, "same_effect", detail, **shared)


def with_shared_params(
    action: Action | None, undo: Decision, scene: Scene, undos: Undos
) -> Decision:
    """The undo, with its effect's params: whichever id is called, a partial refund stays partial.

    Those of a call that is out or in doubt cannot change. Otherwise the latest given hold.
    """
    twins = [undos[twin.key] for twin in scene.twins(action)] if action else []
    if not twins:
        return undo
    fixed = [each for each in (undo, *twins) if each.in_doubt or each.state == "running"]
    given = [
        (each.request.at, each.params) for each in (undo, *twins) if each.request and each.params
    ]
    params = fixed[0].params if fixed else max(given, default=(None, None))[1]
    return undo.but(params=params)
