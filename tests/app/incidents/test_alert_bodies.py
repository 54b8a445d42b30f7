"""An alert's settings, and its shape for Slack."""

import json
import re

import pytest

from amends.app.incidents import alert_bodies
from amends.app.settings import Settings
from amends.compensators.transports.http import make_signer
from amends.domain import bounds
from amends.domain.errors import Misuse
from support.samples import BY_A_PERSON, undo

CONSOLE = "https://amends.example.com"
URL = {"ALERT_URL": "https://chat.example.com/hooks?key=hunter2"}


def slack(name, total=1, console=CONSOLE):
    """Return the Slack message for failures that have `name` in every text field."""
    asked = BY_A_PERSON.replace(by=name, incident=name)
    failure = alert_bodies.describe_item(
        undo(name, "failed", asked).replace(tenant_id=name), name, None, console
    )
    owners = {f"{name}{n}": 1 for n in range(total)}
    return alert_bodies.format_for_slack(
        alert_bodies.summarise({"failed": total}, owners, [failure] * min(total, 50), console)
    )


def texts(message, kind):
    found = [each for b in message["blocks"] for each in b.get("elements") or [b["text"]]]
    return [each["text"] for each in found if each["type"] == kind]


def settings(given):
    return Settings.from_environment({f"AMENDS_{name}": value for name, value in given.items()})


def test_an_agents_text_is_neither_a_mention_nor_a_link_nor_markup_in_slack():
    message = slack("<!channel> @here\n*pay* <https://evil.example|now>")

    [plain] = texts(message, "plain_text")
    assert "&lt;!channel&gt; @here *pay* &lt;https://evil.example|now&gt;" in plain
    assert not re.search("[<>]", plain)
    own_link = rf"<{CONSOLE}/[\w?=%+.&;]+\|(Action|Incident|Open the queue)>"
    markup = [re.sub(own_link, "LINK", each) for each in texts(message, "mrkdwn")]
    assert markup == [f"{message['text']} LINK", "LINK · LINK"]
    assert message["text"] == "amends: 1 action needs a person (1 failed)."


@pytest.mark.parametrize("letter", ["&", "x", "🧾"])
def test_the_longest_names_and_the_most_failures_stay_within_slacks_limits(letter):
    message = slack(letter * bounds.ID_CHARS, total=5000)

    assert len(message["blocks"]) <= 50
    assert max(map(len, texts(message, "plain_text") + texts(message, "mrkdwn"))) <= 3000
    assert "And 4,990 more." in texts(message, "mrkdwn")


def test_without_a_console_a_message_names_the_command():
    message = slack("a", console=None)

    assert "<" not in json.dumps(message)
    assert "`amends review list`" in texts(message, "mrkdwn")[0]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"ALERT_URL": "chat.example.com/hunter2"}, "ALERT_URL"),
        ({"ALERT_URL": "ftp://chat.example.com/hunter2"}, "ALERT_URL"),
        ({"ALERT_URL": "https:///hunter2"}, "ALERT_URL"),
        ({"ALERT_URL": "https://chat.example.com:hunter2/"}, "ALERT_URL"),
        ({"ALERT_URL": "https://chat.example.com/hunter2 x"}, "ALERT_URL"),
        (URL | {"ALERT_FORMAT": "teams"}, "ALERT_FORMAT"),
        ({"ALERT_FORMAT": "json"}, "ALERT_FORMAT"),
        ({"ALERT_SECRET": "whsec_hunter2"}, "ALERT_SECRET"),
        ({"CONSOLE_URL": CONSOLE}, "CONSOLE_URL"),
        (URL | {"ALERT_SECRET": "whsec_hunter2=", "WEBHOOK_SECRET": "hunter2"}, "ALERT_SECRET"),
    ],
)
def test_a_setting_that_cannot_work_is_named_and_not_repeated(given, named):
    with pytest.raises(Misuse, match=f"A setting is wrong: AMENDS_{named}: ") as raised:
        settings(given)

    assert "hunter2" not in str(raised.value)


def test_the_url_is_kept_as_a_secret():
    chosen = settings({"ALERT_URL": URL["ALERT_URL"] + "\n"})

    assert chosen.alert_url == URL["ALERT_URL"]
    assert chosen.alert_url in chosen.secrets
    assert "hunter2" not in repr(chosen)


def test_a_secret_that_is_no_key_is_refused_by_its_settings_name():
    with pytest.raises(Misuse, match="AMENDS_ALERT_SECRET should be whsec_"):
        make_signer(settings(URL | {"ALERT_SECRET": "whsec_"}).alert_secret, "AMENDS_ALERT_SECRET")
