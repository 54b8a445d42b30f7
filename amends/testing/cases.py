"""The eight cases. Each judges by the system's own state, and then by what the ledger says."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from amends.domain.values.times import parse_bound, parse_time
from amends.testing.failures import Disproved, NotProven
from amends.testing.scenario import Scenario
from amends.testing.scratch_ledger import UndoResult
from amends.testing.system_state import Digest

_PASS_THE_KEY = (
    "Pass `undo.key`, and nothing that differs between attempts, as the provider's idempotency "
    "key. If it takes none, set `idempotent = false`."
)


def round_trip(scenario: Scenario) -> None:
    """An undo puts the state back as it was, and the ledger says so."""
    result = _require_attempt(scenario.undo(scenario.action))
    _expect_state(
        scenario,
        scenario.before,
        f"The undo ended {result}, and the state is not as before the action",
        "Have the compensator restore all that the action changed and nothing else, and `inspect` "
        "say `undone` only then. Leave out of `state` what rightly survives, such as history.",
    )
    if not result.undone:
        raise Disproved(
            f"The state is back as it was, but the undo ended {result}.",
            "Have the compensator return None or an `amends.Outcome` (over HTTP, 200), and "
            "`inspect` say `undone` afterwards. `amends.compare` needs both of the event's states.",
        )


def kill_in_the_middle(scenario: Scenario) -> None:
    """A worker dies between the effect and its record. The next one does not repeat the effect."""
    killed = _require_attempt(scenario.undo(scenario.action, kill=True))
    after_undo = _state_after_undo(
        scenario, killed.state == "running" and killed.answers[-1].kind == "done"
    )

    result = scenario.take_over()
    _expect_state(
        scenario, after_undo, "A new worker took over, and the effect happened again", _PASS_THE_KEY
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
        seen = "Only `inspect`, which may lag, held the new worker back. Its call took effect again"
        _expect_state(scenario, after_undo, seen, _PASS_THE_KEY)


def undo_twice(scenario: Scenario) -> None:
    """A repeated call, a second request and a second report of the action change nothing more."""
    first = _require_attempt(scenario.undo(scenario.action))
    after_undo = _state_after_undo(scenario, first.undone)

    if scenario.may_repeat(first):
        scenario.call_without_inspect(first.attempts[-1])
        _expect_state(
            scenario, after_undo, "The same call came twice, and took effect twice", _PASS_THE_KEY
        )

    for action_id in (scenario.action["action_id"], f"{scenario.action['action_id']}-again"):
        again = scenario.undo(scenario.action | {"action_id": action_id})
        _expect_state(
            scenario,
            after_undo,
            f"Reported again as {action_id!r}, it was undone again, and ended {again}",
            "Give the tool a `ref`, or its events an `idempotency_key`, so that amends can tell "
            "when two reports are one effect.",
        )


def undo_after_edit(scenario: Scenario) -> None:
    """What someone else has changed since is left alone, and goes to a person."""
    scenario.arrange("edit")
    edited = scenario.digest()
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
    _expect_state(scenario, edited, f"The undo ended {result}, and overwrote a later edit", mend)
    if (result.state, result.reason) != ("review", "superseded"):
        raise Disproved(f"The edit stands, but the undo ended {result}.", mend)


def window_expiry(scenario: Scenario) -> None:
    """Once the tool's window has passed, an undo is refused and nothing is called."""
    action, now = dict(scenario.action), datetime.now(UTC)
    until = parse_bound(action["window_until"]) if "window_until" in action else None
    window = scenario.tool.window
    if window is None and until is None:
        raise NotProven(
            "The tool has no `window`, and its event has no `window_until`.",
            "Say for how long it can be undone, or `waive` the case if that is for ever.",
        )

    ts = parse_time(action["ts"])
    end = (until or ts) if window is None else ts + window
    age = end - now + timedelta(seconds=1)
    action |= {"ts": ts - age, "window_until": until and until - age}
    _expect_no_attempt(
        scenario,
        scenario.undo(action),
        "expired",
        "Its window had passed",
        "An event's `window_until` overrides the tool's `window`. Drop one, or make them agree.",
    )


def observation(scenario: Scenario) -> None:
    """An action that somebody has seen goes to a person, and nothing is called."""
    _expect_no_attempt(
        scenario,
        scenario.undo(scenario.action, scenario.observation_event()),
        "observed",
        "It had been seen",
        "Report that as an `action.updated` with `observed_by`, under the action's own "
        "`action_id` and `tenant_id`.",
    )


def compensation_failure(scenario: Scenario) -> None:
    """When the provider refuses, the compensator says so, and the action stays open."""
    scenario.arrange("fail")
    result = _require_call(scenario.undo(scenario.action), "fail")
    if result.state != "failed" and scenario.digest() == scenario.before:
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
        _expect_state(
            scenario,
            scenario.after_action,
            f"The undo ended {result}, but it changed something",
            mend,
        )


def success_without_effect(scenario: Scenario) -> None:
    """A 200 that changed nothing is not taken for an undo."""
    scenario.arrange("swallow")
    result = _require_call(scenario.undo(scenario.action), "swallow")
    if (now := scenario.digest()) == scenario.before:
        raise NotProven(
            "The undo worked in spite of `swallow`.", "Have `swallow` drop every undo's effect."
        )
    if result.state == "review":
        raise NotProven(
            f"The undo ended {result}, which is no answer of success.",
            "Have `swallow` leave the target as the action left it.",
        )
    if result.undone:
        raise Disproved(
            f"The provider swallowed the call, and the ledger says {result}: "
            f"{now.against(scenario.before)}.",
            "Add an `inspect` that reads the target from the provider and answers `undone: false` "
            "while the action stands, as `amends.compare` does.",
        )


def _expect_state(scenario: Scenario, expected: Digest, seen: str, mend: str) -> None:
    if (now := scenario.digest()) != expected:
        raise Disproved(f"{seen}: {now.against(expected)}.", mend)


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


def _state_after_undo(scenario: Scenario, reported_done: bool) -> Digest:
    """The state after one undo, for a case that is about what comes next."""
    after_undo = scenario.digest()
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
            f"The undo ended {result}, for a reason that comes before `{reason}`.",
            "Have `act` return an action that is finished and can still be undone.",
        )
    _expect_state(
        scenario,
        scenario.after_action,
        "Nothing was called, but the state moved",
        "Keep `state` steady.",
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
