"""A text gateway. Each file in state/ is a text that has reached a phone."""

from pathlib import Path

import amends

SENT = Path(__file__).parent / "state"


def send(task: amends.Undo) -> None:
    args = task.action["args"]
    SENT.mkdir(exist_ok=True)
    # Named by the key, so that a second attempt is not a second text.
    (SENT / task.key).write_text(f"To {args['to']}: {args['body']}\n")
