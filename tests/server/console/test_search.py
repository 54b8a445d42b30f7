"""The search box leads to a page of a customer's actions."""

import re

from support.samples import event


def test_the_results_are_paged_escaped_and_confined_to_the_tokens_tenants(server, tenant):
    name = f"<b>{tenant}"
    own = [event(f"own{n}", second=n, tenant_id=tenant, subject=name) for n in range(21)]
    server.ask("/v1/events", [*own, event(f"theirs {tenant}", subject=name)])
    token = server.token(tenant, "viewer", tenant)

    def page(path):
        return server.ask(path, token=token).data.decode()

    first = page(f"/find?text=+%3CB%3E{tenant}")
    second = page(re.search(r'href="([^"]+)">Next', first)[1].replace("&amp;", "&"))

    assert 'action="/find"' in page("/sql")
    assert ("21 actions" in first, "<b>" in first.lower()) == (True, False)
    assert re.findall(r">(own\d+)<", first + second) == [f"own{n}" for n in reversed(range(21))]
    assert "Type a whole id" in page("/find?text=+")
    assert server.ask("/v1/find?text=+").status == 400
