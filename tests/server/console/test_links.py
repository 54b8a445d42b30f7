"""Every number in the blast radius links to exactly that many rows."""

import html
import re

from support.samples import event
from support.servers import Server

NUMBER = re.compile(r'<a[^>]* href="(/actions\?[^"]+)">(?:<b>)?(\d+)<')


def test_each_number_is_the_count_of_the_rows_that_it_leads_to(amends):
    server = Server(amends)
    events = [
        event("a", "pay", amount="5", args={"n": 1}),
        event("b", "pay", 3600, status="failed", args={"n": "1x"}),
        event("c", "unlisted", 7200, prompt_version=None, call_id="null"),
        event("d", "search", 7300, args={"n": True}),
    ]
    server.ask("/v1/events", events)

    followed = set()
    for by in ("class,tool", "prompt_version,call_id", "hour,args.n", "day,undo_state"):
        page = server.ask(f"/?from=2026-03-02T12:30Z&to=2026-03-03&tenant_id=default&by={by}")
        followed |= set(NUMBER.findall(page.data.decode()))

    assert len(followed) > 12
    for link, number in followed:
        rows = server.ask(html.unescape(link)).data.decode()
        assert re.search(r"<h1>(\d+) ", rows)[1] == number, link


def test_a_version_is_called_frozen_only_if_none_of_its_writes_can_run(amends):
    server = Server(amends)
    server.ask("/v1/events", event("a"))

    def offers_a_freeze(match, query=""):
        server.ask("/v1/freezes", {"matches": [{"prompt_version": "v2"} | match]})
        return b">Freeze v2<" in server.ask(f"/?prompt_version=v2{query}").data

    assert offers_a_freeze({"tool": "pay"})
    assert offers_a_freeze({"tenant_id": "other"})
    assert not offers_a_freeze({"tenant_id": "other"}, "&tenant_id=other")
    assert not offers_a_freeze({})


def test_a_wrong_parameter_of_a_page_is_named(amends):
    server = Server(amends)
    wrong = {
        "/?chart_from=soon": "chart_from",
        "/?by=nothing&tool=a": "nothing",
        "/?promt_version=v2": "promt_version",
        "/actions?offset=1.0": "offset",
        "/queue?offset=-1": "offset",
        "/action": "action_id",
        "/incident": "name",
        "/verdicts/plan?verdict=maybe&tool=a": "verdict",
        "/incidents?tool=pay": "tool",
        "/health?tool=pay": "tool",
    }

    for path, named in wrong.items():
        answer = server.ask(path, Accept="text/html")
        assert (answer.status, named in answer.data.decode()) == (400, True), path
    for path in ("/?from=1970-01-01&to=9999-12-31", "/?to=1970-01-01", "/?from=9999-01-01"):
        assert server.ask(path).status == 200, path


def test_the_chart_follows_every_filter_and_a_versions_name_drops_the_window(server, tenant):
    events = [
        event("a", "pay", args={"n": 1}),
        event("b", "pay", args={"n": 2}),
        event("c", "sms", args={"n": 1}),
        event("d", "pay", args={"n": 1}, prompt_version=None),
        event("e", "pay", -3 * 86_400, prompt_version="old"),
    ]
    server.ask("/v1/events", [each | {"tenant_id": tenant} for each in events])

    def rows(query):
        page = server.ask(f"/?tenant_id={tenant}&{query}").data.decode()
        return re.findall(r'class="series.*?href="(.*?)".*?>(.*?)<.*?>(\d+)</a>', page, re.DOTALL)

    drawn = rows("tool=pay&where=args.n=1&where=prompt_version=null&from=2026-03-02&to=2026-03-03")

    assert [row[1:] for row in drawn] == [("no version", "1"), ("v2", "1")]
    assert [("tool=pay" in link, ";from=" in link) for link, *_ in drawn] == [(True, False)] * 2
    assert [row[1:] for row in rows("prompt_version=old")] == [("old", "1")]
