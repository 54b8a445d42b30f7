"""The use cases that remove data from the ledger."""
