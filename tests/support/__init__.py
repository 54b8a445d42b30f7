"""The real parts and stand-ins that tests and benchmarks run against."""
