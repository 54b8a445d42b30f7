"""The log, and the stream processor that reads it."""
