"""Readers that turn files and HTTP bodies into records (`items.Item`).

To add a format, write a reader that yields an Item for each action, as `csv/rows.py` does, and add
a branch for it in `files.py`. The caller validates, redacts and stores the items. For a new way
of writing conversations, add a module to `conversations/dialects/` instead.
"""
