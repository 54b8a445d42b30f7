"""A drafted catalog and a check's findings, as a person reads them."""

from amends.app.catalog.catalog_check import Checked
from amends.app.catalog.catalog_init import Drafted
from amends.cli.views.cells import last_line, say, table
from amends.text.phrases import class_name, count

_STYLES = {"error": "red", "problem": "yellow", "note": "cyan"}


def drafted(answer: Drafted) -> None:
    path, drafts, unconfirmed = answer["catalog"], answer["drafted"], answer["unconfirmed"]
    if drafts:
        say(f"Drafted {count(len(drafts), 'tool')} in {path}.", style="bold")
        rows = ([d["tool"], d["actions"], class_name(d["class"]), d["why"]] for d in drafts)
        say("", table(["tool", "actions", "guess", "why"], rows), "")
    if unconfirmed:
        say(f"Drafted earlier in {path}, and not confirmed: {', '.join(unconfirmed)}.")
    if drafts or unconfirmed:
        say('No guess has any effect yet. Correct each entry, and remove the "# " from its lines.')
    elif answer["listed"]:
        say(f"{path} has every tool in the ledger. Nothing was changed.")
    else:
        done = f"{path} is a starter to adapt" if answer["created"] else "nothing was changed"
        say(f"The ledger has no actions to draft from, so {done}.")
        last_line(answer["as_of"], "import", "FILE")
        return
    last_line(answer["as_of"], "check")


def checked(answer: Checked) -> None:
    problems, notes = answer["problems"], answer["notes"]
    for each in (*problems, *notes):
        title = filter(None, [each["level"], each["tool"], each["kind"]])
        say(": ".join(title), style=_STYLES[each["level"]])
        say(f"  {each['detail']}", f"  {each['remedy']}", "")
    found = count(len(problems), "problem") if problems else "No problems"
    noted = f" and {count(len(notes), 'note')}" if notes else ""
    among = f" in {count(answer['tools'], 'tool')}" if answer["as_of"] else ""
    say(f"{found}{noted}{among}.", style="bold")
    if "error" in answer:
        say("No undo can run until the errors are corrected.", style="red")
    if answer["ok"]:
        last_line(answer["as_of"], "drill" if answer["tools"] else "init")
    else:
        only_unlisted = all(each["kind"] == "not_in_catalog" for each in problems)
        last_line(answer["as_of"], "init" if only_unlisted else "check")
