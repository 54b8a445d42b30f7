"""Reads tool calls from spans: OpenTelemetry's, and those in the exports of tracers.

`sources` turns a record into spans, `nodes` reads each by its dialects, and `buffer` joins them.
"""
