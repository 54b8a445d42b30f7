"""Runs the benchmarks that are named, or all of them. Exits 1 if a target is missed.

`NAME=SIZE` runs one at another size, which is the argument of its `measure`.
"""

import sys
from importlib import import_module

from amends.app.logs import configure_logs

NAMES = (
    *("latency", "throughput", "blast_radius", "week", "plans", "undo_cost", "store"),
    *("projector", "undos", "roles", "ingest", "sdk", "gate", "proposals"),
    *("console", "storage", "rollouts", "checkpoints"),
)

chosen = [argument.partition("=") for argument in sys.argv[1:] or NAMES]
for name, equals, size in chosen:
    if name not in NAMES or (equals and not (size.isdecimal() and int(size))):
        print(f"Not NAME or NAME=SIZE: {name}{equals}{size}", file=sys.stderr)
        print(f"The names are {', '.join(NAMES)}.", file=sys.stderr)
        sys.exit(2)

configure_logs("text", "warning")
missed = False
for name, equals, size in chosen:
    print(f"{name}{equals}{size}:", flush=True)
    measure = import_module(f"benchmarks.{name}").measure
    for result in measure(int(size)) if size else measure():
        verdict = {None: "", True: "met", False: "MISSED"}[result.met]
        target = result.target and f"{result.target}: {verdict}"
        print(f"  {result.what:<56} {result.measured:<28} {target}".rstrip(), flush=True)
        missed |= result.met is False
sys.exit(missed)
