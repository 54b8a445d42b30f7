"""The peers: other ways to do the same jobs, with which the benchmarks compare amends."""
