"""Readers for the files that `import` takes."""
