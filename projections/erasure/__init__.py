"""Finds a person's rows in ClickHouse, and removes rows from its files."""
