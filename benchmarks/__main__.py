"""Runs the benchmarks that are named, or all of them. Exits 1 if a target is missed."""

import sys
from importlib import import_module

from amends.app.logs import configure_logs

configure_logs("text", "warning")
missed = False
for name in sys.argv[1:] or (
    "projector",
    "blast_radius",
    "undos",
    "orphans",
    "latency",
    "roles",
    "import_memory",
    "sdk",
    "ingest",
    "gate",
    "proposals",
    "console",
    "storage",
    "sweeps",
):
    print(f"{name}:", flush=True)
    for result in import_module(f"benchmarks.{name}").measure():
        verdict = {None: "", True: "met", False: "MISSED"}[result.met]
        target = result.target and f"{result.target}: {verdict}"
        print(f"  {result.what:<52} {result.measured:<28} {target}".rstrip(), flush=True)
        missed |= result.met is False
sys.exit(missed)
