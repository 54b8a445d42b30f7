"""Reads tool calls from OpenTelemetry spans."""
