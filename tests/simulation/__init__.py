"""A deterministic simulation: the real roles and stores, on a fake clock, log and provider.

Start with `run.py`, which plays one seed. `story.py` generates what agents do, and `people.py` what
operators do. `auditor.py` checks each provider call as it is made, and `closing.py` checks the
final state. docs/internals/promises.md says what is covered.

These terms are used throughout:

- dice: a seeded random generator.
- plot: the choices of a seed that do not depend on timing, such as what agents and people do.
- weather: the probability of each kind of fault. The storm is the phase with faults, and the calm
  is the phase without.
- ambush: a delay to the append of a lease or a failure, during which a competing event is sent.
- safeguard: one check in the product, which a run can switch off.
- witness: a seed that breaks a promise when one safeguard is switched off.
"""
