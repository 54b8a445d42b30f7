"""Connections to ClickHouse, and the life cycle of a ledger's databases."""
