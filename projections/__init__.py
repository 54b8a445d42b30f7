"""The ledger in ClickHouse: its schema, what writes it and what asks it."""
