"""Prints the server's address, and tokens."""

from collections.abc import Mapping

from amends.app.admin.tokens import NewToken, Tokens
from amends.cli.views.cells import say, table, timestamp
from amends.cli.views.next_steps import suggest


def print_address(answer: Mapping[str, str | None]) -> None:
    say(f"Listening on {answer['url']}")
    if answer["token"]:
        say(f"The admin's token, until this server stops: {answer['token']}")
    suggest(None, "token", "create", "NAME", "--role", "agent")


def print_new_token(answer: NewToken) -> None:
    tenants = ", ".join(answer["tenants"]) or "every tenant"
    say(f"Created {answer['name']} ({answer['role']} for {tenants}). The token is shown only once:")
    say(f"AMENDS_TOKEN={answer['token']}")
    if answer["expires_at"]:
        say(f"It expires at {timestamp(answer['expires_at'])}.")
    suggest(None, "serve")


def print_tokens(answer: Tokens) -> None:
    rows = []
    for token in answer["tokens"]:
        tenants, made = ", ".join(token["tenants"]) or "all", timestamp(token["created_at"])
        expires = timestamp(token["expires_at"]) if token["expires_at"] else "never"
        rows.append([token["name"], token["role"], tenants, made, token["created_by"], expires])
    headings = ["name", "role", "tenants", "made", "by", "expires"]
    say(table(headings, rows) if rows else "There are no tokens.")
    suggest(None, "token", "create", "NAME", "--role", "agent")
