"""Prints comparisons of versions."""

from amends.app.versions.comparison import Comparison
from amends.app.versions.watch import NewVersions
from amends.cli.views.cells import say
from amends.cli.views.next_steps import selection_args, suggest
from amends.text.phrases import count

_STYLES = {"worse": "bold red", "different": "bold yellow", "undecided": "bold"}


def print_versions(answer: NewVersions) -> None:
    for version in answer["versions"]:
        _print_findings(version["comparison"], version["agent_id"])
    if not answer["total"]:
        say("No agent has a new version that followed another.")
    if more := answer["total"] - len(answer["versions"]):
        say(f"And {more:,} more. Raise --limit to see them.")
    if waiting := answer["waiting"]:
        say(
            f"The latest calls of {count(waiting, 'version')} are not compared yet.", style="yellow"
        )
    if problem := answer["problem"]:
        say(f"This list is out of date. {problem}", style="yellow")
    flagged = (version for version in answer["versions"] if version["comparison"]["findings"])
    if first := next(flagged, None):
        selection = {"prompt_version": first["version"], **first["selection"]}
        suggest(None, "blast-radius", *selection_args(selection))
    else:
        suggest(None, "blast-radius", "--by", "prompt_version")


def print_comparison(answer: Comparison) -> None:
    _print_findings(answer)
    if answer["findings"]:
        args = selection_args(answer["findings"][0]["selection"])
    else:
        args = ["--by", answer["field"]]
    suggest(answer["as_of"], "blast-radius", *args)


def _print_findings(answer: Comparison, agent_id: str | None = None) -> None:
    say(f"{agent_id}: " * bool(agent_id) + answer["summary"], style=_STYLES[answer["verdict"]])
    for finding in answer["findings"]:
        say(f"  {finding['verdict']}: {finding['summary']}")
