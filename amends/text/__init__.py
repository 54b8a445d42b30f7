"""Formats values for people and spreadsheets, in both the command line and the console."""
