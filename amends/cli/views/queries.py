"""Prints the answers of the commands that read, and of `import`."""

from collections.abc import Mapping, Sequence
from typing import Any

from amends.app.ingest.file_import import Imported
from amends.app.queries import many_actions
from amends.app.queries.freshness import AsOf
from amends.app.queries.health import Status
from amends.app.queries.one_action import ActionDetails, TimelineEntry
from amends.cli.views import cells
from amends.cli.views.cells import say, state_cell, table, timestamp
from amends.cli.views.gate import describe_countdown, describe_freeze
from amends.cli.views.next_steps import action_args, selection_args, suggest, suggest_show
from amends.domain.undo.decisions import QUEUED
from amends.text.phrases import cell_text, class_name, count, duration, money, tally

_EXTRAS = ("ref", "amount", "params")
_FUTURE_TIME_WARNING = "An action is dated after the ledger received it. Check that agent's clock."


def print_import(answer: Imported) -> None:
    say(f"Accepted {count(answer['accepted'], 'event')}, rejected {answer['rejected']:,}.")
    for reject in answer["first_rejects"]:
        say(f"  {reject['place']}: {reject['reason']}", style="yellow")
    command = ["rejects"] if answer["rejected"] else ["blast-radius", "--by", "prompt_version"]
    suggest(answer["as_of"], *command)


def print_blast_radius(answer: many_actions.BlastRadius, by: Sequence[str]) -> None:
    if not answer["actions"]:
        _print_no_match(answer["selection"], answer["as_of"])
        return
    is_all_open = answer["moved"] == answer["amounts"]
    moved = "" if is_all_open else f". In all, {money(answer['moved'])} was moved"
    say(
        f"{count(answer['actions'], 'action')} in {count(answer['calls'], 'call')} of "
        f"{count(answer['tenants'], 'tenant')}{cells.time_range(answer['selection'])}. "
        f"{answer['open']:,} open{cells.at_stake(answer['amounts'])}{moved}.",
        style="bold",
    )
    largest = max(group["actions"] for group in answer["groups"])
    rows = (
        [class_name(group[name]) if name == "class" else group[name] for name in by]
        + [group["actions"], cells.bar(group["actions"], largest), group["calls"], group["open"]]
        + [money(group["amounts"]), money(group["moved"])]
        for group in answer["groups"]
    )
    say("", table([*by, "actions", "", "calls", "open", "open money", "money moved"], rows))
    if any(group.get("class", 0) is None for group in answer["groups"]):
        say("To classify a tool, add it to amends.toml and import its actions again.")
    if not answer["selection"]:
        suggest(answer["as_of"], "blast-radius", "--prompt-version", "VERSION", "--from", "4h")
    elif answer["open"]:
        args = selection_args(answer["selection"])
        suggest(answer["as_of"], "undo", *args, label="Next, a dry run")
    else:
        suggest(answer["as_of"], "actions", *selection_args(answer["selection"]))


def print_actions(answer: many_actions.Actions, selection: Mapping[str, Any]) -> None:
    if not answer["total"]:
        _print_no_match(selection, answer["as_of"])
        return
    rows = [
        [
            timestamp(a["ts"]) + (" (future)" if a.get("ts_in_future") else ""),
            a["action_id"],
            a["tenant_id"],
            a["tool"],
            a["class"],
            a["status"],
            state_cell(a["undo_state"], a["reason"]),
        ]
        for a in answer["actions"]
    ]
    say(table(["time", "action", "tenant", "tool", "class", "status", "undo"], rows))
    if any(a.get("ts_in_future") for a in answer["actions"]):
        say(_FUTURE_TIME_WARNING, style="yellow")
    if len(rows) < answer["total"]:
        say(f"The oldest {len(rows):,} of {answer['total']:,}. --limit lists more.")
    suggest_show(answer["as_of"], answer["actions"])


def print_action(answer: ActionDetails) -> None:
    say(f"Action {answer['action_id']} of tenant {answer['tenant_id']}", style="bold")
    action: Mapping[str, Any] = answer["action"] or {}
    fields = [
        [name, class_name(value) if name == "class" else cell_text(value)[:2000]]
        for name, value in action.items()
        if name not in ("action_id", "tenant_id", "tool_runs")
        and value not in (None, [])
        and (name, value) != ("pivot", False)
    ]
    state = state_cell(answer["undo_state"], answer["reason"])
    undo_rows: list[list[object]] = [["undo state", state]]
    undo_rows += [["because", answer["detail"]]] if answer["detail"] else []
    undo_rows += [["runs", describe_countdown(timer)]] if (timer := answer["countdown"]) else []
    if item := answer["review"]:
        undo_rows += [
            ["owner", item["owner"]],
            ["due", timestamp(item["deadline"])],
            ["fix", cells.describe_fix(item["fix"])],
        ]
    say("", table(["", ""], [*fields, *undo_rows, ["promise", answer["promise"]]]))
    if action.get("ts_in_future"):
        say(_FUTURE_TIME_WARNING, style="yellow")
    if runs := action.get("tool_runs"):
        run_fields = ("status", "prompt_version", "tool_version", "external_ref")
        rows = ([timestamp(run["ts"]), *(run[name] for name in run_fields)] for run in runs)
        say("", table(["run at", "status", "prompt version", "tool version", "ref"], rows))
    events = (
        [
            timestamp(m["at"]),
            m["event"],
            state_cell(m["state"] or "", m["reason"]),
            m["by"],
            _describe_event(m),
        ]
        for m in answer["timeline"]
    )
    say("", table(["time", "event", "state", "by", "detail"], events))
    tenant = ("--tenant", answer["tenant_id"])
    if item:
        verdict = "approve" if item["fix"]["step"] else "done"
        label = "Next (or reject, done, retry)" if item["fix"]["step"] else "Next (or reject)"
        suggest(answer["as_of"], "review", verdict, *action_args(answer), label=label)
    elif answer["undo_state"] == "none":
        suggest(answer["as_of"], "undo", *action_args(answer), label="Next, a dry run")
    else:
        suggest(answer["as_of"], "orphans", *tenant)


def print_orphans(answer: many_actions.Orphans) -> None:
    rows = [[o["action_id"], o["tenant_id"], o["tool"], o["cause"]] for o in answer["orphans"]]
    say(f"{count(answer['total'], 'orphan')}.", style="bold")
    if rows:
        say("", table(["action", "tenant", "tool", "undone cause"], rows))
    suggest(answer["as_of"], "review", "list")


def print_stats(answer: many_actions.Stats, by: Sequence[str]) -> None:
    rates, days = answer["undo_rate_per_class"], answer["actions_per_class_per_day"]
    if not rates:
        _print_no_match(answer["selection"], answer["as_of"])
        return
    names = [class_name(None if key == "null" else int(key)) for key in rates]
    say("Actions by class and day", style="bold")
    say(table(["day", *names], ([day, *(days[day].get(key, 0) for key in rates)] for day in days)))
    say("", "Undo rate by class", style="bold")
    rows = (
        [name, rate["actions"], rate["undone"], f"{rate['rate']:.1%}"]
        for name, rate in zip(names, rates.values(), strict=True)
    )
    say(table(["class", "actions", "undone", "rate"], rows))
    say("", table(["", ""], _counters(answer).items()))
    if groups := answer["groups"]:
        columns = [*by, "undone", *_counters(answer)]
        rows = ([*map(g.get, by), _undone_share(g), *_counters(g).values()] for g in groups)
        say("", table(columns, rows))
    suggest(answer["as_of"], "review", "list")


def print_rejects(answer: many_actions.Rejects) -> None:
    say(f"{count(answer['total'], 'event')} could not be read.", style="bold")
    rows = [[r["place"], r["reason"], r["raw"][:80]] for r in answer["rejects"]]
    if rows:
        say("", table(["source", "reason", "starts with"], rows))
        suggest(answer["as_of"], "rejects", "--json", label="To see them in full")
    else:
        suggest(answer["as_of"], "blast-radius")


def print_sql(answer: many_actions.SqlResult) -> None:
    say(table(answer["columns"], answer["rows"]))
    suggest(answer["as_of"], "sql", "DESCRIBE agent_actions", label="For the columns")


def print_status(answer: Status) -> None:
    catalog = answer["catalog"] and f"{answer['catalog']}, {count(answer['tools'], 'tool')}"
    ledger_rows: list[Sequence[object]] = [
        ["log", answer["log"]],
        ["database", answer["database"]],
        ["catalog", catalog or "none: write amends.toml to say what each tool is"],
        ["events", tally(answer["events"])],
        ["rejects", f"{answer['rejects'] or 0:,}"],
    ]
    rows: list[Sequence[object]] = [
        *(ledger_rows if answer["log"] else []),
        *([name, tally(answer[name])] for name in ("behind", "undos")),
        *(["frozen", describe_freeze(freeze)] for freeze in answer["freezes"]),
    ]
    say(table(["", ""], rows))
    for problem in answer["problems"]:
        say(f"Needs a person: {problem}.", style="yellow")
    if answer["undos"].keys() & QUEUED:
        suggest(answer["as_of"], "review", "list")
    elif any(answer["events"].values()) or not answer["log"]:
        suggest(answer["as_of"], "blast-radius", "--by", "prompt_version")
    else:
        suggest(answer["as_of"], "import", "FILE")


def _print_no_match(selection: Mapping[str, Any], as_of: AsOf) -> None:
    say("No action matches." if selection else "There are no actions to list.")
    suggest(as_of, *(["blast-radius", "--by", "prompt_version,day"] if selection else ["status"]))


def _counters(counters: Mapping[str, Any]) -> dict[str, str]:
    times, weeks = counters["seconds_to_undo"], counters["compensation_failures_per_week"]
    return {
        "undo windows that expired in review": f"{counters['windows_ran_out']:,}",
        "failures": ", ".join(f"{n:,} in the week of {day}" for day, n in weeks.items()) or "0",
        "orphans awaiting review": f"{counters['orphans_awaiting_review']:,}",
        "median time to undo": duration(times["median"]),
        "95th percentile": duration(times["p95"]),
    }


def _undone_share(counters: Mapping[str, Any]) -> str:
    rates = counters["undo_rate_per_class"].values()
    return f"{sum(r['undone'] for r in rates):,} of {sum(r['actions'] for r in rates):,}"


def _describe_event(moment: TimelineEntry) -> str:
    labelled = (f"{name} {cell_text(moment.get(name))}" for name in _EXTRAS if moment.get(name))
    detail = moment["detail"] or ""
    return "; ".join(filter(None, [detail, *(extra for extra in labelled if extra not in detail)]))
