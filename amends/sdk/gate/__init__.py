"""Checks each write against freezes and limits before it runs."""
