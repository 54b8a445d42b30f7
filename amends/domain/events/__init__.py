"""The events that agents send, and how they are parsed and validated."""
