"""The files in deploy/, under the real promtool, Prometheus and Alertmanager."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import urllib3

from support import programs
from support.processes import eventually, free_port, kill
from support.samples import event, request
from support.servers import Server

ROOT = Path(__file__).parents[2]
RULES = (ROOT / "deploy/prometheus/alerts.yml").read_text()
ALERTS = re.findall(r"- alert: (\w+)", RULES)
DASHBOARD = json.loads((ROOT / "deploy/grafana/amends.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture
def deploy(tmp_path):
    copy = shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    (copy / "prometheus/token").mkdir(exist_ok=True)
    (copy / "prometheus/token/amends.token").write_text("not-made-yet")
    return copy


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start_(program, config, port, *options):
            log = stack.enter_context((tmp_path / f"{program}.log").open("w"))
            where = f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}"
            stack.callback(kill, subprocess.Popen([program, *where, *options], stderr=log))

        yield start_


def edited(path, changes):
    text = path.read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def metrics_in(text):
    return set(re.findall(r"\bamends_\w+", text)) - {"amends_runbook"}


@pytest.mark.parametrize(
    "command",
    [
        "promtool test rules prometheus/alerts.test.yml",
        "promtool check config prometheus/prometheus.yml",
        "amtool check-config alertmanager.yml",
    ],
)
def test_the_files_pass_their_programs_checks(deploy, command):
    done = subprocess.run(command.split(), cwd=deploy, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_each_rule_is_tested_both_firing_and_quiet():
    cases = (ROOT / "deploy/prometheus/alerts.test.yml").read_text()

    assert set(re.findall(r"- alertname: (\w+)\n.*\n +exp_alerts:\n +- ", cases)) == set(ALERTS)
    assert set(re.findall(r"alertname: (\w+),.*exp_alerts: \[\]", cases)) == set(ALERTS)


def test_each_rule_links_to_its_own_section_of_the_runbook_as_the_manual_does():
    headings = re.findall(r"^### (.*)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    manual = (ROOT / "docs/operating/monitoring.md").read_text()

    linked = re.findall(r'runbook_url: "{{ \$externalLabels.amends_runbook }}#(.*)"', RULES)

    assert linked == [heading.lower().replace(" ", "-") for heading in headings]
    assert re.findall(r"`(Amends\w+)`\]\(../runbook.md#(.*?)\)", manual) == list(
        zip(ALERTS, linked, strict=True)
    )


def test_a_compensator_fails_prometheus_fires_and_alertmanager_delivers(
    amends, provider, receiver, deploy, start
):
    port, prometheus, manager = free_port(), free_port(), free_port()
    routes = {
        "# webhook_configs": "webhook_configs",
        "https://pager.example.com/alerts": receiver.url,
        "group_wait: 30s": "group_wait: 0s",
    }
    start(
        programs.find("alertmanager"),
        edited(deploy / "alertmanager.yml", routes),
        manager,
        "--cluster.listen-address=",
        f"--storage.path={deploy / 'silences'}",
    )
    targets = {
        "server:8470": f"127.0.0.1:{port}",
        "alertmanager:9093": f"127.0.0.1:{manager}",
        "_interval: 30s": "_interval: 500ms",
    }
    start(
        "prometheus",
        edited(deploy / "prometheus/prometheus.yml", targets),
        prometheus,
        f"--storage.tsdb.path={deploy / 'series'}",
        # The first alert may fire before Prometheus has found Alertmanager.
        "--rules.alert.resend-delay=1s",
    )
    server = Server(amends, port=port)
    token = server.token("prometheus", "viewer")
    (deploy / "prometheus/token/amends.token").write_text(f"{token}\n")
    provider.script["a"] = [400, 400]

    server.ask("/v1/events", [event("a", "pay"), request("a"), request("never-reported")])

    def delivered():
        alerts = (alert for post in receiver.posts for alert in post.body["alerts"])
        return {alert["labels"]["alertname"]: alert for alert in alerts}

    alert = eventually(lambda: delivered().get("AmendsUndoFailed"))
    assert (alert["status"], alert["labels"]["job"]) == ("firing", "amends")
    assert alert["annotations"] == {
        "summary": "Undos that failed: 1",
        "runbook_url": "docs/runbook.md#an-undo-failed",
    }
    assert set(delivered()) <= {"AmendsUndoFailed", "AmendsCompensatorFailing"}

    # These need the same running programs, which take most of this test's time to start.
    served = re.findall(r"# TYPE (amends_\w+)", server.ask("/metrics", token=token).data.decode())
    assert metrics_in(RULES + json.dumps(DASHBOARD)) <= set(served)
    assert metrics_in((ROOT / "docs/operating/monitoring.md").read_text()) >= set(served)

    def series(query):
        url, fields = f"http://127.0.0.1:{prometheus}/api/v1/query", {"query": query}
        answer = urllib3.request("GET", url, fields=fields).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]

    eventually(lambda: all(series(query.replace("$job", "amends")) for query in QUERIES), 30)
    # An undo is pending, so this is true only if the server's compensator stores its position.
    keeps_up = 'amends_lag_events{role="compensator"} == 0'
    eventually(lambda: series(f'{keeps_up} and on() amends_undos{{state="requested"}} == 1'), 30)
