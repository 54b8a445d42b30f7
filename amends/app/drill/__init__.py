"""`amends drill`: a rehearsal of the runbook with made-up actions and real compensators."""
