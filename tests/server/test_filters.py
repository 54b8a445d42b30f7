"""Warnings about filters, over HTTP."""

from support.samples import event


def test_answers_have_warnings_which_name_only_the_tokens_own_values(server, tenant):
    own, theirs = f"{tenant}-p-412", f"{tenant}-p412x"
    events = [
        event("a", "print_ticket", tenant_id=tenant, prompt_version=own),
        event("b", "print_ticket", tenant_id=f"{tenant}-other", prompt_version=theirs),
    ]
    server.ask("/v1/events", events)
    token, typo = server.token(tenant, "operator", tenant), {"prompt_version": f"{tenant}-p412"}

    def ask(path, body=None):
        return server.ask(f"/v1/{path}", body, token).json()

    routes = ("blast-radius", "actions", "orphans", "reviews", "queue", "proposals", "stats")
    answers = [ask(f"{route}?prompt_version=+{tenant}-p412") for route in routes]
    answers.append(ask("freezes", {"matches": [typo]}))
    answers.append(ask("limits", {"name": tenant, "match": typo, "count": 1}))
    refusals = [
        ask("undo", {"selection": typo}),
        ask("reviews", {"selection": typo, "verdict": "keep"}),
    ]
    ask("freezes", {"matches": [typo], "frozen": False})
    server.ask(f"/v1/limits/{tenant}", token=token, method="DELETE")

    messages = [" ".join(each["warnings"]) for each in answers] + [
        each["error"] for each in refusals
    ]
    assert [f"The nearest is {own!r}." in text for text in messages] == [True] * 11
    assert ask(f"blast-radius?prompt_version={own}%20")["actions"] == 1
