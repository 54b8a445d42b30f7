"""The eight cases. Each checks the tested system's state first, and then what the ledger says."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from amends.domain.values.times import parse_clamped_time, parse_time
from amends.testing.failures import Disproved, NotProven
from amends.testing.scenario import Scenario
from amends.testing.scratch_ledger import UndoResult
from amends.testing.system_state import Snapshot

_PASS_THE_KEY = (
    "Pass `undo.key`, and nothing that differs between attempts, as the provider's idempotency "
    "key. If it takes none, set `idempotent = false`."
)


def round_trip(scenario: Scenario) -> None:
    """An undo puts the state back as it was, and the ledger says so."""
    result = _require_attempt(scenario.undo(scenario.action))
    scenario.expect_state(
        scenario.before,
        f"The undo ended {result}, and the state is not as before the action",
        "Have the compensator restore all that the action changed and nothing else, and `inspect` "
        "say `undone` only then. Leave out of `state` what an undo cannot erase, such as history.",
    )
    if not result.undone:
        raise Disproved(
            f"The state is back as it was, but the undo ended {result}.",
            "Have the compensator return None or an `amends.Outcome` (over HTTP, 200), and "
            "`inspect` say `undone` afterwards. `amends.compare` needs both of the event's states.",
        )


def kill_in_the_middle(scenario: Scenario) -> None:
    """A worker dies after the effect, before recording it. The next worker does not repeat it."""
    killed = _require_attempt(scenario.undo(scenario.action, kill=True))
    is_unrecorded = killed.state == "running" and killed.answers[-1].kind == "done"
    after_undo = _state_after_undo(scenario, is_unrecorded)

    result = scenario.take_over()
    scenario.expect_state(
        after_undo, "A new worker took over, and the effect happened again", _PASS_THE_KEY
    )
    if not scenario.may_repeat(killed):
        if result.attempts or not (result.state == "unknown" or result.undone):
            raise Disproved(
                f"The undo ended {result} after {len(result.attempts)} more attempts.",
                "Without a key it must end `unknown` with none. Report this to amends.",
            )
        return
    if not result.undone:
        raise Disproved(
            f"The effect happened once, but the new worker's undo ended {result}.",
            "Have the compensator answer a repeat of its key with success, or add an `inspect`.",
        )
    if scenario.tool.inspect:
        scenario.call_without_inspect(result.attempts[-1])
        seen = "Only `inspect`, which may lag, stopped a repeat. Without it, the effect recurred"
        scenario.expect_state(after_undo, seen, _PASS_THE_KEY)


def undo_twice(scenario: Scenario) -> None:
    """A repeated call, a second request and a second report of the action change nothing more."""
    first = _require_attempt(scenario.undo(scenario.action))
    after_undo = _state_after_undo(scenario, first.undone)

    if scenario.may_repeat(first):
        scenario.call_without_inspect(first.attempts[-1])
        scenario.expect_state(
            after_undo, "The same call came twice, and took effect twice", _PASS_THE_KEY
        )

    for action_id in (scenario.action["action_id"], f"{scenario.action['action_id']}-again"):
        again = scenario.undo(scenario.action | {"action_id": action_id})
        scenario.expect_state(
            after_undo,
            f"Reported again as {action_id!r}, it was undone again, and ended {again}",
            "Give the tool a `ref`, or its events an `idempotency_key`, so that amends can tell "
            "when two reports are one effect.",
        )


def undo_after_edit(scenario: Scenario) -> None:
    """A target that someone else has changed since is left alone, and the undo goes to a person."""
    scenario.arrange("edit")
    edited = scenario.snapshot()
    if edited in (scenario.before, scenario.after_action):
        raise NotProven(
            "After `edit` the state is as the action left it or found it.",
            "Have `edit` change what the action wrote to a third value, which `state` returns.",
        )

    result = _require_attempt(scenario.undo(scenario.action))
    mend = (
        "Add an `inspect` that names the `changed` fields, as `amends.compare` does, or have the "
        "compensator raise `amends.Superseded` (over HTTP, 409)."
    )
    scenario.expect_state(edited, f"The undo ended {result}, and overwrote a later edit", mend)
    if (result.state, result.reason) != ("review", "superseded"):
        raise Disproved(f"The edit was kept, but the undo ended {result}.", mend)


def window_expiry(scenario: Scenario) -> None:
    """Once the tool's window has passed, an undo is refused and nothing is called."""
    action, now = dict(scenario.action), datetime.now(UTC)
    until = parse_clamped_time(action["window_until"]) if "window_until" in action else None
    window = scenario.tool.window
    if window is None and until is None:
        raise NotProven(
            "The tool has no `window`, and its event has no `window_until`.",
            "Give the tool a `window`, or `waive` the case if its actions can always be undone.",
        )

    ts = parse_time(action["ts"])
    end = (until or ts) if window is None else ts + window
    age = end - now + timedelta(seconds=1)
    action |= {"ts": ts - age, "window_until": until and until - age}
    _expect_no_attempt(
        scenario,
        scenario.undo(action),
        "expired",
        "The action's window had passed",
        "An event's `window_until` overrides the tool's `window`. Drop one, or make them agree.",
    )


def observation(scenario: Scenario) -> None:
    """An action that somebody has seen goes to a person, and nothing is called."""
    _expect_no_attempt(
        scenario,
        scenario.undo(scenario.action, scenario.observation_event()),
        "observed",
        "The action had been seen",
        "Report that as an `action.updated` with `observed_by`, under the action's own "
        "`action_id` and `tenant_id`.",
    )


def compensation_failure(scenario: Scenario) -> None:
    """When the provider refuses, the compensator says so, and the action stays open."""
    scenario.arrange("fail")
    result = _require_call(scenario.undo(scenario.action), "fail")
    if result.state != "failed" and scenario.snapshot() == scenario.before:
        raise NotProven("The undo worked in spite of `fail`.", "Have `fail` stop every undo.")

    mend = (
        "Raise `amends.Failed` (over HTTP, 400) only where the provider certainly changed "
        "nothing, and let every other error through (over HTTP, 500)."
    )
    if any(answer.reason == "not_verified" for answer in result.answers):
        raise Disproved("The provider failed, and the compensator reported success.", mend)
    if result.state not in ("failed", "unknown"):
        raise Disproved(f"The provider failed, and the undo ended {result}.", mend)
    if result.state == "failed":
        scenario.expect_state(
            scenario.after_action, f"The undo ended {result}, but it changed something", mend
        )


def success_without_effect(scenario: Scenario) -> None:
    """A 200 that changed nothing does not count as an undo."""
    scenario.arrange("swallow")
    result = _require_call(scenario.undo(scenario.action), "swallow")
    if (now := scenario.snapshot()) == scenario.before:
        raise NotProven(
            "The undo worked in spite of `swallow`.", "Have `swallow` drop every undo's effect."
        )
    if result.state == "review":
        raise NotProven(
            f"The undo ended {result}, so the provider did not report success.",
            "Have `swallow` leave the target as the action left it.",
        )
    if result.undone:
        raise Disproved(
            f"The provider swallowed the call, and the ledger says {result}: "
            f"{now.describe_differences(scenario.before)}.",
            "Add an `inspect` that reads the target from the provider and answers `undone: false` "
            "while the action is still in effect, as `amends.compare` does.",
        )


def _require_attempt(result: UndoResult) -> UndoResult:
    if not result.attempts:
        raise NotProven(
            f"The undo ended {result} before any attempt.",
            "These cases need an action that amends undoes without a person, by the tool's `undo`.",
        )
    if result.answers[-1].kind == "accepted" and not result.undone:
        raise NotProven(
            "The provider accepted the undo, and has not finished it.",
            "Have the test system finish an undo before it answers.",
        )
    return result


def _require_call(result: UndoResult, hook: str) -> UndoResult:
    if all(answer.reason == "not_inspected" for answer in _require_attempt(result).answers):
        raise NotProven(
            f"The undo ended {result}, so the compensator was never called.",
            f"Have `{hook}` affect the provider's writes only, so that `inspect` still answers.",
        )
    return result


def _state_after_undo(scenario: Scenario, reported_done: bool) -> Snapshot:
    """Return the state after the first undo, which has to have worked for the case to go on."""
    after_undo = scenario.snapshot()
    if not reported_done or after_undo == scenario.after_action:
        raise NotProven("The first undo did not work.", "Make `round_trip` pass first.")
    return after_undo


def _expect_no_attempt(
    scenario: Scenario, result: UndoResult, reason: str, why: str, mend: str
) -> None:
    if result.attempts:
        raise Disproved(f"{why}, but the undo was attempted, and ended {result}.", mend)
    if result.reason != reason:
        raise NotProven(
            f"The undo ended {result}, for a reason that is checked before `{reason}`.",
            "Have `act` return an action that is finished and can still be undone.",
        )
    scenario.expect_state(
        scenario.after_action,
        "Nothing was called, but the state changed",
        "Leave values that change by themselves out of `state`.",
    )


BY_NAME: dict[str, Callable[[Scenario], None]] = {
    case.__name__: case
    for case in (
        round_trip,
        kill_in_the_middle,
        undo_twice,
        undo_after_edit,
        window_expiry,
        observation,
        compensation_failure,
        success_without_effect,
    )
}
CASES = tuple(BY_NAME)
