"""Deletes a file that was still needed."""

import drive

import amends

ledger = amends.Ledger(agent_id="tidier")


@ledger.tool
def delete_file(name: str) -> None:
    drive.trash(name, amends.current().idempotency_key)


drive.FILES.mkdir(parents=True, exist_ok=True)
(drive.FILES / "lease.txt").write_text("The rent is due on the first.\n")

delete_file("lease.txt")
print("Files left:", [path.name for path in drive.FILES.iterdir()])
print("The delete", ledger.promise("delete_file"))
