"""The eight cases. Each judges by the system's own state, and then by what the ledger says."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from amends.domain.values.times import parse_bound, parse_time
from amends.testing.failures import Disproved, NotProven
from amends.testing.rig import Ending
from amends.testing.steps import Bench
from amends.testing.system_state import Digest

_PASS_THE_KEY = (
    "Pass `undo.key`, and nothing that differs between attempts, as the provider's idempotency "
    "key. If it takes none, set `idempotent = false`."
)


def round_trip(bench: Bench) -> None:
    """An undo puts the state back as it was, and the ledger says so."""
    ending = _attempted(bench.undo(bench.action))
    _expect(
        bench,
        bench.before,
        f"The undo ended {ending}, and the state is not as before the action",
        "Have the compensator restore all that the action changed and nothing else, and `inspect` "
        "say `undone` only then. Leave out of `state` what rightly survives, such as history.",
    )
    if not ending.undone:
        raise Disproved(
            f"The state is back as it was, but the undo ended {ending}.",
            "Have the compensator return None or an `amends.Outcome` (over HTTP, 200), and "
            "`inspect` say `undone` afterwards. `amends.compare` needs both of the event's states.",
        )


def kill_in_the_middle(bench: Bench) -> None:
    """A worker dies between the effect and its record. The next one does not repeat the effect."""
    killed = _attempted(bench.undo(bench.action, kill=True))
    once = _worked(bench, killed.state == "running" and killed.answers[-1].kind == "done")

    ending = bench.take_over()
    _expect(bench, once, "A new worker took over, and the effect happened again", _PASS_THE_KEY)
    if not bench.may_repeat(killed):
        if ending.attempts or not (ending.state == "unknown" or ending.undone):
            raise Disproved(
                f"The undo ended {ending} after {len(ending.attempts)} more attempts.",
                "Without a key it must end `unknown` with none. Report this to amends.",
            )
        return
    if not ending.undone:
        raise Disproved(
            f"The effect happened once, but the new worker's undo ended {ending}.",
            "Have the compensator answer a repeat of its key with success, or add an `inspect`.",
        )
    if bench.tool.inspect:
        bench.call_blind(ending.attempts[-1])
        seen = "Only `inspect`, which may lag, held the new worker back. Its call took effect again"
        _expect(bench, once, seen, _PASS_THE_KEY)


def undo_twice(bench: Bench) -> None:
    """A repeated call, a second request and a second report of the action change nothing more."""
    first = _attempted(bench.undo(bench.action))
    once = _worked(bench, first.undone)

    if bench.may_repeat(first):
        bench.call_blind(first.attempts[-1])
        _expect(bench, once, "The same call came twice, and took effect twice", _PASS_THE_KEY)

    for action_id in (bench.action["action_id"], f"{bench.action['action_id']}-again"):
        again = bench.undo(bench.action | {"action_id": action_id})
        _expect(
            bench,
            once,
            f"Reported again as {action_id!r}, it was undone again, and ended {again}",
            "Give the tool a `ref`, or its events an `idempotency_key`, so that amends can tell "
            "when two reports are one effect.",
        )


def undo_after_edit(bench: Bench) -> None:
    """What someone else has changed since is left alone, and goes to a person."""
    bench.arrange("edit")
    edited = bench.digest()
    if edited in (bench.before, bench.acted):
        raise NotProven(
            "After `edit` the state is as the action left it or found it.",
            "Have `edit` change what the action wrote to a third value, which `state` returns.",
        )

    ending = _attempted(bench.undo(bench.action))
    mend = (
        "Add an `inspect` that names the `changed` fields, as `amends.compare` does, or have the "
        "compensator raise `amends.Superseded` (over HTTP, 409)."
    )
    _expect(bench, edited, f"The undo ended {ending}, and overwrote a later edit", mend)
    if (ending.state, ending.reason) != ("review", "superseded"):
        raise Disproved(f"The edit stands, but the undo ended {ending}.", mend)


def window_expiry(bench: Bench) -> None:
    """Once the tool's window has passed, an undo is refused and nothing is called."""
    action, now = dict(bench.action), datetime.now(UTC)
    until = parse_bound(action["window_until"]) if "window_until" in action else None
    window = bench.tool.window
    if window is None and until is None:
        raise NotProven(
            "The tool has no `window`, and its event has no `window_until`.",
            "Say for how long it can be undone, or `waive` the case if that is for ever.",
        )

    ts = parse_time(action["ts"])
    end = (until or ts) if window is None else ts + window
    age = end - now + timedelta(seconds=1)
    action |= {"ts": ts - age, "window_until": until and until - age}
    _held_back(
        bench,
        bench.undo(action),
        "expired",
        "Its window had passed",
        "An event's `window_until` overrides the tool's `window`. Drop one, or make them agree.",
    )


def observation(bench: Bench) -> None:
    """An action that somebody has seen goes to a person, and nothing is called."""
    _held_back(
        bench,
        bench.undo(bench.action, bench.sighting()),
        "observed",
        "It had been seen",
        "Report that as an `action.updated` with `observed_by`, under the action's own "
        "`action_id` and `tenant_id`.",
    )


def compensation_failure(bench: Bench) -> None:
    """When the provider refuses, the compensator says so, and the action stays open."""
    bench.arrange("fail")
    ending = _called(bench.undo(bench.action), "fail")
    if ending.state != "failed" and bench.digest() == bench.before:
        raise NotProven("The undo worked in spite of `fail`.", "Have `fail` stop every undo.")

    mend = (
        "Raise `amends.Failed` (over HTTP, 400) only where the provider certainly changed "
        "nothing, and let every other error through (over HTTP, 500)."
    )
    if any(answer.reason == "not_verified" for answer in ending.answers):
        raise Disproved("The provider failed, and the compensator reported success.", mend)
    if ending.state not in ("failed", "unknown"):
        raise Disproved(f"The provider failed, and the undo ended {ending}.", mend)
    if ending.state == "failed":
        _expect(bench, bench.acted, f"The undo ended {ending}, but it changed something", mend)


def success_without_effect(bench: Bench) -> None:
    """A 200 that changed nothing is not taken for an undo."""
    bench.arrange("swallow")
    ending = _called(bench.undo(bench.action), "swallow")
    if (now := bench.digest()) == bench.before:
        raise NotProven(
            "The undo worked in spite of `swallow`.", "Have `swallow` drop every undo's effect."
        )
    if ending.state == "review":
        raise NotProven(
            f"The undo ended {ending}, which is no answer of success.",
            "Have `swallow` leave the target as the action left it.",
        )
    if ending.undone:
        raise Disproved(
            f"The provider swallowed the call, and the ledger says {ending}: "
            f"{now.against(bench.before)}.",
            "Add an `inspect` that reads the target from the provider and answers `undone: false` "
            "while the action stands, as `amends.compare` does.",
        )


def _expect(bench: Bench, expected: Digest, seen: str, mend: str) -> None:
    if (now := bench.digest()) != expected:
        raise Disproved(f"{seen}: {now.against(expected)}.", mend)


def _attempted(ending: Ending) -> Ending:
    if not ending.attempts:
        raise NotProven(
            f"The undo ended {ending} before any attempt.",
            "These cases need an action that amends undoes without a person, by the tool's `undo`.",
        )
    if ending.answers[-1].kind == "accepted" and not ending.undone:
        raise NotProven(
            "The provider accepted the undo, and has not finished it.",
            "Have the test system finish an undo before it answers.",
        )
    return ending


def _called(ending: Ending, hook: str) -> Ending:
    if all(answer.reason == "not_inspected" for answer in _attempted(ending).answers):
        raise NotProven(
            f"The undo ended {ending}, so the compensator was never called.",
            f"Have `{hook}` affect the provider's writes only, so that `inspect` still answers.",
        )
    return ending


def _worked(bench: Bench, reported_done: bool) -> Digest:
    """The state after one undo, for a case that is about what comes next."""
    once = bench.digest()
    if not reported_done or once == bench.acted:
        raise NotProven("The first undo did not work.", "Make `round_trip` pass first.")
    return once


def _held_back(bench: Bench, ending: Ending, reason: str, why: str, mend: str) -> None:
    if ending.attempts:
        raise Disproved(f"{why}, but the undo was attempted, and ended {ending}.", mend)
    if ending.reason != reason:
        raise NotProven(
            f"The undo ended {ending}, for a reason that comes before `{reason}`.",
            "Have `act` return an action that is finished and can still be undone.",
        )
    _expect(bench, bench.acted, "Nothing was called, but the state moved", "Keep `state` steady.")


BY_NAME: dict[str, Callable[[Bench], None]] = {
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
