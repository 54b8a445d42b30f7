"""The catalog, `amends.toml`: what each tool is, and how it is undone."""
