"""The rows that the stream processor writes."""
