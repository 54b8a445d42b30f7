"""The ledger in ClickHouse: its schema, the code that writes rows, and the queries."""
