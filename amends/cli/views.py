"""Each answer as a person reads it."""

from collections.abc import Mapping, Sequence
from typing import Any

from amends.app import asking
from amends.app.freshness import AsOf
from amends.app.importing import Imported
from amends.app.showing import Shown
from amends.app.undoing import Undone
from amends.cli.cells import bar, cell, count, flags, last_line, money, say, state, table, when
from amends.ledger.decisions import QUEUED

_CLASSES = ("read", "soft write", "hard write", "money", "message", "legal")
_STEPS = {
    "reverse": "by the tool's compensator",
    "cancel": "before it completes",
    "review": "goes to a person",
    "refuse": "refused, and shown to a person",
    "wait": "until its outcome is reported",
    "record": "needs no call",
    "none": "under way, or with a person already",
}


def imported(answer: Imported) -> None:
    say(f"Accepted {count(answer['accepted'], 'event')}, rejected {answer['rejected']:,}.")
    for reject in answer["first_rejects"]:
        say(f"  {reject['place']}: {reject['reason']}", style="yellow")
    command = ["rejects"] if answer["rejected"] else ["blast-radius", "--by", "prompt_version"]
    last_line(answer["as_of"], *command)


def blast_radius(answer: asking.BlastRadius, by: Sequence[str]) -> None:
    if not answer["actions"]:
        _nothing_matches(answer["selection"], answer["as_of"])
        return
    say(
        f"{count(answer['actions'], 'action')} in {count(answer['calls'], 'call')} of "
        f"{count(answer['tenants'], 'tenant')}{_window(answer['selection'])}. "
        f"{answer['open']:,} open{_stake(answer['amounts'])}.",
        style="bold",
    )
    most = max(group["actions"] for group in answer["groups"])
    rows = (
        [_class(group[name]) if name == "class" else group[name] for name in by]
        + [group["actions"], bar(group["actions"], most), group["calls"], group["open"]]
        + [money(group["amounts"])]
        for group in answer["groups"]
    )
    say("", table([*by, "actions", "", "calls", "open", "open money"], rows))
    if any(group.get("class", 0) is None for group in answer["groups"]):
        say("To classify a tool, add it to amends.toml and import its actions again.")
    if not answer["selection"]:
        last_line(answer["as_of"], "blast-radius", "--prompt-version", "VERSION", "--from", "4h")
    elif answer["open"]:
        last_line(answer["as_of"], "undo", *flags(answer["selection"]), why="Next, a dry run")
    else:
        last_line(answer["as_of"], "actions", *flags(answer["selection"]))


def actions(answer: asking.Actions, selection: Mapping[str, Any]) -> None:
    if not answer["total"]:
        _nothing_matches(selection, answer["as_of"])
        return
    rows = [
        [
            when(a["ts"]),
            a["action_id"],
            a["tenant_id"],
            a["tool"],
            a["class"],
            a["status"],
            state(a["undo_state"], a["reason"]),
        ]
        for a in answer["actions"]
    ]
    say(table(["time", "action", "tenant", "tool", "class", "status", "undo"], rows))
    if len(rows) < answer["total"]:
        say(f"The oldest {len(rows):,} of {answer['total']:,}. --limit lists more.")
    _then_show(answer["as_of"], answer["actions"])


def shown(answer: Shown) -> None:
    say(f"Action {answer['action_id']} of tenant {answer['tenant_id']}", style="bold")
    fields = [
        [name, _class(value) if name == "class" else cell(value)[:2000]]
        for name, value in (answer["action"] or {}).items()
        if name not in ("action_id", "tenant_id")
        and value not in (None, [])
        and (name, value) != ("pivot", False)
    ]
    undo: list[list[object]] = [["undo state", state(answer["undo_state"], answer["reason"])]]
    undo += [["because", answer["detail"]]] if answer["detail"] else []
    say("", table(["", ""], [*fields, *undo, ["promise", answer["promise"]]]))
    moments = (
        [
            when(m["at"]),
            m["event"],
            state(m["state"] or "", m["reason"]),
            m["by"],
            m["detail"] or m["ref"],
        ]
        for m in answer["timeline"]
    )
    say("", table(["time", "event", "state", "by", "detail"], moments))
    tenant = ("--tenant", answer["tenant_id"])
    if answer["undo_state"] in QUEUED:
        last_line(answer["as_of"], "review", "list", *tenant)
    elif answer["undo_state"] == "none":
        last_line(answer["as_of"], "undo", answer["action_id"], *tenant, why="Next, a dry run")
    else:
        last_line(answer["as_of"], "orphans", *tenant)


def plan(answer: Undone) -> None:
    say(
        f"{count(answer['open'], 'open action')}{_window(answer['selection'])}"
        f"{_stake(answer['amounts'])}.",
        style="bold",
    )
    if answer["steps"]:
        most = max(answer["steps"].values())
        rows = (
            [step, number, bar(number, most), _STEPS[step] + _reasons(answer["reasons"].get(step))]
            for step, number in answer["steps"].items()
        )
        say("", table(["step", "actions", "", ""], rows))
    if answer["orphans"]:
        say(f"{count(answer['orphans'], 'dependant')} would be orphaned: flagged, not undone.")


def dry_run(answer: Undone, arguments: Sequence[str]) -> None:
    plan(answer)
    if not answer["open"]:
        last_line(answer["as_of"], "review", "list", why="There is nothing to undo. Next")
        return
    command = ["undo", *arguments, *flags(answer["selection"]), "--expect", str(answer["open"])]
    last_line(answer["as_of"], *command, why="Nothing was changed. To do it")


def undone(answer: Undone) -> None:
    states, still_open = answer["states"], answer["still_open"]
    closed = answer["open"] - still_open
    say(
        f"{closed:,} of {count(answer['open'], 'action')} closed, {still_open:,} still open.",
        style="bold",
    )
    if states:
        rows = ([state(name), n, bar(n, max(states.values()))] for name, n in states.items())
        say("", table(["state", "actions", ""], rows))
    if "warning" in answer:
        say(answer["warning"], style="yellow")
    if states.keys() & QUEUED:
        last_line(answer["as_of"], "review", "list")
    elif still_open:
        last_line(answer["as_of"], "worker", "--until-idle")
    else:
        last_line(answer["as_of"], "orphans")


def orphans(answer: asking.Orphans) -> None:
    rows = [[o["action_id"], o["tenant_id"], o["tool"], o["cause"]] for o in answer["orphans"]]
    say(f"{count(len(rows), 'orphan')}.", style="bold")
    if rows:
        say("", table(["action", "tenant", "tool", "undone cause"], rows))
    last_line(answer["as_of"], "review", "list")


def reviews(answer: asking.Reviews, most: int = 200) -> None:
    items = answer["items"]
    say(
        f"{count(len(items), 'action')} {'waits' if len(items) == 1 else 'wait'} for a person.",
        style="bold",
    )
    rows = [
        [
            i["action_id"],
            i["tool"],
            state(i["undo_state"], i["reason"]),
            i["owner"],
            when(i["deadline"]),
            i["detail"],
        ]
        for i in items[:most]
    ]
    if rows:
        say("", table(["action", "tool", "state", "owner", "due", "why"], rows))
    if len(rows) < len(items):
        say(f"These {len(rows):,} are due first. --json lists all.")
    _then_show(answer["as_of"], items)


def rejects(answer: asking.Rejects) -> None:
    say(f"{count(answer['total'], 'event')} could not be read.", style="bold")
    rows = [[r["place"], r["reason"], r["raw"][:80]] for r in answer["rejects"]]
    if rows:
        say("", table(["place", "reason", "begins"], rows))
        last_line(answer["as_of"], "rejects", "--json", why="For their bytes")
    else:
        last_line(answer["as_of"], "blast-radius")


def sql(answer: asking.Table) -> None:
    say(table(answer["columns"], answer["rows"]))
    last_line(answer["as_of"], "sql", "DESCRIBE agent_actions", why="For the columns")


def status(answer: asking.Status) -> None:
    catalog = answer["catalog"] and f"{answer['catalog']}, {count(answer['tools'], 'tool')}"
    rows = [
        ["log", answer["log"]],
        ["database", answer["database"]],
        ["catalog", catalog or "none: write amends.toml to say what each tool is"],
        *([name, _tally(answer[name])] for name in ("events", "behind", "undos")),
        ["rejects", f"{answer['rejects']:,}"],
    ]
    say(table(["", ""], rows))
    if answer["undos"].keys() & QUEUED:
        last_line(answer["as_of"], "review", "list")
    elif any(answer["events"].values()):
        last_line(answer["as_of"], "blast-radius", "--by", "prompt_version")
    else:
        last_line(answer["as_of"], "import", "FILE")


def _nothing_matches(selection: Mapping[str, Any], as_of: AsOf) -> None:
    say("No action matches." if selection else "There are no actions to list.")
    last_line(as_of, *(["blast-radius", "--by", "prompt_version,day"] if selection else ["status"]))


def _then_show(as_of: AsOf, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        last_line(as_of, "show", rows[0]["action_id"], "--tenant", rows[0]["tenant_id"])
    else:
        last_line(as_of, "status")


def _class(class_: int | None) -> str:
    return "unclassified" if class_ is None else f"{class_} {_CLASSES[class_]}"


def _window(selection: Mapping[str, Any]) -> str:
    return "".join(f" {end} {selection[end]}" for end in ("from", "to") if end in selection)


def _stake(amounts: Mapping[str, str]) -> str:
    return f", with {money(amounts)} at stake" if amounts else ""


def _reasons(reasons: Mapping[str, int] | None) -> str:
    return f" ({_tally(reasons)})" if reasons else ""


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number:,}" for name, number in counts.items()) or "none"
