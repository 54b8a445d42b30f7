"""What `serve` and `token` print."""

import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout

from amends.app.admin.tokens import NewToken, Tokens
from amends.cli.views.cells import last_line, say, table, when


def announcer(
    view: Callable[[Mapping[str, str | None]], None],
) -> Callable[[str, str | None], None]:
    """It prints to standard output as it is now. While a server runs, that is standard error."""
    output = sys.stdout

    def announce(url: str, token: str | None) -> None:
        with redirect_stdout(output):
            view({"url": url, "token": token})
        output.flush()

    return announce


def serving(answer: Mapping[str, str | None]) -> None:
    say(f"Listening on {answer['url']}")
    if answer["token"]:
        say(f"The admin's token, until this server stops: {answer['token']}")
    last_line(None, "token", "create", "NAME", "--role", "agent")


def new_token(answer: NewToken) -> None:
    tenants = ", ".join(answer["tenants"]) or "every tenant"
    say(f"Made {answer['name']}, {answer['role']} for {tenants}. It is shown only now:")
    say(f"AMENDS_TOKEN={answer['token']}")
    last_line(None, "serve")


def tokens(answer: Tokens) -> None:
    rows = [
        [
            t["name"],
            t["role"],
            ", ".join(t["tenants"]) or "all",
            when(t["created_at"]),
            t["created_by"],
        ]
        for t in answer["tokens"]
    ]
    say(table(["name", "role", "tenants", "made", "by"], rows) if rows else "There are no tokens.")
    last_line(None, "token", "create", "NAME", "--role", "agent")
