"""Steering an incident, reporting on it, and alerting when an undo fails."""
