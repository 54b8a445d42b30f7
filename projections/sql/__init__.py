"""Pieces of SQL that queries share. Users' values reach SQL only as parameters."""
