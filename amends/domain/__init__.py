"""The pure core: events, the catalog and the rules of undo. No I/O and no clock."""
