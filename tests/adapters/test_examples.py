import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_ends_with_a_command_that_shows_its_one_action(amends, example):
    shutil.copy(EXAMPLES / "amends.toml", amends.folder)

    done = subprocess.run(
        [sys.executable, example], cwd=amends.folder, env=amends.env, capture_output=True, text=True
    )

    assert (done.returncode, done.stderr) == (0, "")
    command = done.stdout.splitlines()[-1].partition("See it with: amends ")[2]
    [action] = amends.json(*command.split())["actions"]
    assert (action["status"], action["agent_id"]) == ("committed", "front-desk")
    assert action["args"] == {"slot": "19:00", "phone": "[redacted]"}
    assert action["target"] == f"booking/B-{action['idempotency_key'][:6]}"
