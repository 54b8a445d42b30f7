"""Use cases that only read, and the filters and paging that they share."""
