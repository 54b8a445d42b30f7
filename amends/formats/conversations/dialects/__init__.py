"""One module for each way of writing a conversation. `dialect.py` says what a module provides."""
