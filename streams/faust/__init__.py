"""Runs a worker role as a Faust agent."""
