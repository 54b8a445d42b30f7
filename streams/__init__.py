"""The log, and the stream agents that read it."""
