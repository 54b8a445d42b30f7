"""Reads and updates witnesses.json.

For each safeguard, the file has the auditor's rule that is broken without the safeguard, and a seed
that shows this. A change to the product's awaits changes the timing of seeds, and some witnesses
must then be found again.
"""

import json
from pathlib import Path

from simulation.run import play
from simulation.world import PLOTS

_FILE = Path(__file__).with_suffix(".json")
_TIMINGS_SEARCHED, _PLOTS_SEARCHED = 200, 10_000


def read():
    return json.loads(_FILE.read_text())


def catches(safeguard, rule, seed):
    """Return whether the seed breaks this rule without the safeguard, and no rule with it."""
    return play(seed, safeguard).rule == rule and play(seed).rule is None


def find():
    """Replace each witness that no longer works. Yield each safeguard with its seed, or None."""
    witnesses, missing = read(), []

    def is_found(safeguard, seed):
        if is_caught := catches(safeguard, witnesses[safeguard]["rule"], seed):
            witnesses[safeguard]["seed"] = seed
            lines = (f'  "{name}": {json.dumps(each)}' for name, each in witnesses.items())
            _FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        return is_caught

    # The same plot with another timing is by far the most likely to work.
    for safeguard, witness in witnesses.items():
        timings = range(witness["seed"] % PLOTS, _TIMINGS_SEARCHED * PLOTS, PLOTS)
        if any(is_found(safeguard, seed) for seed in dict.fromkeys((witness["seed"], *timings))):
            yield safeguard, witness["seed"]
        else:
            missing.append(safeguard)

    # Most seeds pass even with all these safeguards off, so one play rules a seed out for all.
    for seed in range(_PLOTS_SEARCHED):
        rule = missing and play(seed, *missing).rule
        for safeguard in [each for each in missing if witnesses[each]["rule"] == rule]:
            if is_found(safeguard, seed):
                missing.remove(safeguard)
                yield safeguard, seed
    yield from ((safeguard, None) for safeguard in missing)
