"""Every bound on input, batches, retries and queries. docs/reference.md lists them."""

from datetime import timedelta

MB = 1024 * 1024

# Events
EVENT_BYTES = 1 * MB
NESTING = 100
ID_CHARS = 512
AMOUNT_DIGITS = 20
DETAIL_CHARS = 500

# Files
RECORD_CHARS = 32 * MB
REFS_REMEMBERED = 200_000

# Batches
BATCH_EVENTS = 20_000
BATCH_BYTES = 8 * MB
SWEEP_EVENTS = 100_000
PARAMETER_BYTES = 100_000
PAIRS_INLINE = 300
PAIRS_AT_ONCE = 10_000

# Undos
PLAN_ACTIONS = 250_000
CHUNK_CHARS = 100_000
PARAMS_CHARS = 16_000
NAME_CHARS = 100
NOTE_CHARS = 4000
ATTEMPTS = 2
MAX_FAILURES = 5
CALLS_PER_TOOL = 128
LOOKS_PER_TOOL = 8
REPLY_BYTES = 64 * 1024
RETRY_PAUSE = timedelta(milliseconds=500)
BUSY_PAUSE = timedelta(seconds=1)
LONGEST_BUSY_PAUSE = timedelta(minutes=1)
POLL_PAUSES = timedelta(seconds=1), timedelta(minutes=10)
POLL_FOR = timedelta(days=30)
RECHECK_PAUSES = timedelta(minutes=10), timedelta(days=1)
LEASE_GRACE = timedelta(seconds=2)
REPORTS_NOTED = 100
STATES_CACHED = 500_000

# Queries and waits
SQL_ROWS = 1_000_000
SQL_SECONDS = 120
CONNECT_SECONDS = 10
STALL_SECONDS = 30
ANSWER_STALL_SECONDS = 3
LOCK_SECONDS = 150
