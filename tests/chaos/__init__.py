"""The chaos run: real processes are broken again and again under a steady load.

`make chaos` runs it. Start with `run.py`. `load.py` sends events, `faults.py` does the damage,
`bank.py` is the provider, and `judge.py` compares the ledger with what really happened.
"""
