"""Read-only use cases, and the filters and paging that they share."""
