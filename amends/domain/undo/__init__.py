"""The rules of undo. Start with `decisions`, `triage`, `order` and `attempts`.

A rule takes an action's current `Decision` (usually named `undo`) and returns the next one, or None
if nothing changes. These terms are used throughout:

- A ref is a provider's id for something that it did, such as a charge or a refund.
- Duplicates are several action ids for the same effect.
- An attempt is in doubt if it may have taken effect. A round is the attempts that share one key.
- A bounce is an undo that was done and later failed, such as a refund that the bank returned.
- A place is an event's rank in the one order over all partitions of the log.
"""
