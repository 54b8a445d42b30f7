"""The stand-in provider. Its record of refunds is the truth that the ledger is checked against."""

import threading
import time
from collections import defaultdict
from random import Random

from support.provider import LOSE_REPLY, Provider

KEYED, KEYLESS = "charge", "transfer"
CATALOG = f"""
[tools.{KEYED}]
class = 3
undo = "{{url}}/undo"
timeout = "4s"

[tools.{KEYLESS}]
class = 3
undo = "{{url}}/undo"
timeout = "4s"
idempotent = false
"""
PROBE = "probe"

# Each fate of a call: its weight, whether it takes effect, the answer, and its delay in seconds.
_FATES = [
    (70, True, 200, 0.05),
    (14, True, 200, 1),
    (1, True, 200, 5),  # After the tool's timeout.
    (4, True, LOSE_REPLY, 0),
    (2, True, 500, 0),
    (2, False, 500, 0),
    (2, False, LOSE_REPLY, 0),
    (2, False, 429, 0),
]
_ONE_REFUSED_IN = 30


class Bank(Provider):
    """Refunds once for each key, as Stripe does. A tool with no key is refunded at every call."""

    def __init__(self, seed):
        self.refunds = defaultdict(list)  # For each action, the times of its refunds.
        self._seed, self._dice = seed, Random(seed)
        self._keys, self._lock = set(), threading.Lock()
        super().__init__()

    @property
    def catalog(self):
        return CATALOG.format(url=self.url)

    def answer(self, path, call):
        name, tool = call["action"]["action_id"], call["action"]["tool"]
        with self._lock:
            takes_effect, answer, seconds = self._fate(name)
            if takes_effect and (tool == KEYLESS or call["key"] not in self._keys):
                self._keys.add(call["key"])
                self.refunds[name].append(time.time())
        time.sleep(seconds)
        return answer

    def _fate(self, name):
        if name.startswith(PROBE):
            return True, 200, 0
        if Random(f"{self._seed} {name}").randrange(_ONE_REFUSED_IN) == 0:
            return False, 402, 0
        [(_, *fate)] = self._dice.choices(_FATES, [weight for weight, *_ in _FATES])
        return fate
