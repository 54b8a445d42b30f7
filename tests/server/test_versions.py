"""What a server tells of new versions: to people, to Prometheus, and to rollout controllers."""

import html
import re
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
import yaml

from support.processes import eventually
from support.samples import bookings
from support.servers import Server

EXAMPLES = Path(__file__).parents[2] / "examples/rollouts"


@pytest.fixture
def server(amends):
    """Not the shared server, whose other tests would get the findings and the freeze."""
    return Server(amends)


def send(server, tenant, *versions):
    token = server.token(f"{tenant}-agents", "agent", tenant)
    events = [each | {"agent_id": "front-desk"} for version in versions for each in version]
    assert server.ask("/v1/events", events, token).status < 300
    return server.token(tenant, "viewer", tenant)


def test_a_finding_is_on_the_first_page_one_click_from_its_actions_and_in_the_metrics(
    server, tenant
):
    worse = bookings("<b>", 50, fails=True) + bookings("<b>", 49)
    token = send(server, tenant, bookings("v1", 100, calls=200), worse)

    def text(path):
        return server.ask(path, token=token).data.decode()

    eventually(lambda: "&lt;b&gt; against v1" in text("/versions"))
    first_page = text("/")

    link = re.search(r'<a href="([^"]*)">50% of &lt;b&gt;&#39;s calls have a failed', first_page)
    assert "<b>60</b> actions" in text(html.unescape(link[1]))
    assert "is worse than v1" in text("/versions?new=%3Cb%3E&old=v1&field=prompt_version&agent_id=")
    assert "Give two different versions." in text("/versions?new=v1&old=v1")
    flagged = 'amends_version_flagged{agent_id="front-desk",prompt_version="<b>",verdict="worse"} 1'
    assert flagged in text("/metrics")
    assert 'amends_versions{verdict="worse"} 1.0' in text("/metrics")


def fill(template, prefix, values):
    return re.sub(rf"{{{{ {prefix}\.(\w+) }}}}", lambda name: values[name[1]], template)


def measured(answer):
    """Read an answer as both controllers' Prometheus clients do. None is an error."""
    try:
        return float(answer.json()["data"]["result"][0]["value"][1])
    except (ValueError, KeyError):
        return None


def argo(server, **args):
    """Take one measurement, as the manifest says."""
    template, _ = yaml.safe_load_all((EXAMPLES / "argo-rollouts.yaml").read_text())
    [metric] = template["spec"]["metrics"]
    # If it could wait `count` times, a release without `consecutiveSuccessLimit` would promote.
    assert metric["inconclusiveLimit"] < metric["count"]
    provider = metric["provider"]["prometheus"]
    headers = {each["key"]: fill(each["value"], "args", args) for each in provider["headers"]}
    form = urlencode({"query": fill(provider["query"], "args", args), "time": "1.5"}).encode()
    path = f"{urlsplit(provider['address']).path}/api/v1/query"
    if (value := measured(server.ask(path, form, None, **headers))) is None:
        return "Error"
    for phase, condition in (("Failed", "failureCondition"), ("Successful", "successCondition")):
        if value == float(metric[condition].removeprefix("result[0] == ")):
            return phase
    return "Inconclusive"


def flagger(server, token, query=None, **variables):
    """Return whether the manifest's check passes."""
    template, canary = yaml.safe_load_all((EXAMPLES / "flagger.yaml").read_text())
    [metric], spec = canary["spec"]["analysis"]["metrics"], template["spec"]
    query = query or fill(spec["query"], "variables", metric["templateVariables"] | variables)
    path = f"{urlsplit(spec['provider']['address']).path}/api/v1/query"
    value = measured(server.ask(f"{path}?{urlencode({'query': query})}", token=token))
    return value is not None and value >= metric["thresholdRange"]["min"]


def test_argo_rollouts_and_flagger_promote_only_a_canary_that_has_proved_itself(server, tenant):
    token = send(
        server,
        tenant,
        bookings("p-410", 200, 60, calls=1000),
        bookings("p-411", 200, calls=1000),
        bookings("p-412", 50, calls=1000),
        bookings("young", 50),
        bookings("failing", 50, fails=True),
        bookings("late", 50, slot="20:00"),
        bookings("frozen", 50),
    )
    server.ask("/v1/freezes", {"matches": [{"prompt_version": "frozen", "tenant_id": tenant}]})
    cases = {
        ("p-412", "p-411", token): "Successful",
        ("failing", "p-411", token): "Failed",
        ("late", "p-411", token): "Failed",
        ("frozen", "p-411", token): "Failed",
        ("young", "p-411", token): "Inconclusive",
        ("p-4l2", "p-411", token): "Inconclusive",
        ("p-412", "p-4l1", token): "Inconclusive",
        ("p-411", "p-410", token): "Inconclusive",  # The previous rollout's names.
        ("p-412", "p-411", server.token(f"{tenant}-x", "viewer", f"not-{tenant}")): "Inconclusive",
        ("p-411", "p-411", token): "Error",
        ("", "p-411", token): "Error",
        ("p-412", "p-411", "revoked"): "Error",
    }

    for (new, old, secret), phase in cases.items():
        assert argo(server, new=new, old=old, token=secret) == phase, (new, old)
        assert flagger(server, secret, new=new, old=old) == (phase == "Successful"), (new, old)
    assert flagger(server, token, "vector(1)")
    assert flagger(server, token, "new=late old=p-411 min_calls=60 allow_different=true")
    assert not flagger(server, token, "new=failing old=p-411 min_calls=60 allow_different=true")
    assert not flagger(server, token, "new=p-412 old=p-411 min_cals=5000")
