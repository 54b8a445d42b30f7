"""The append-only log: one protocol, provided by SQLite and by Kafka."""
