"""Benchmarks of speed and memory. `make bench` runs them all.

Each benchmark is a module whose `measure` gives `Result` lines. Some compare amends with a peer,
which is another way to do the same job. docs/operating/performance.md has the figures.
"""
