"""Runs the worker roles."""
