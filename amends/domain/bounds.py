"""Fixed maximums for input, batches, retries and queries. docs/reference/limits.md lists them."""

from datetime import timedelta

MB = 1024 * 1024

# Events
EVENT_BYTES = 1 * MB
NESTING = 100
ID_CHARS = 512
TARGETS = 100  # In one report.
AMOUNT_DIGITS = 20
DETAIL_CHARS = 500
CLOCK_TOLERANCE = timedelta(minutes=1)  # How far a `ts` may be ahead of the log's receive time.

# Files
RECORD_CHARS = 32 * MB
RECORD_VALUES = 1_000_000
PIECE_CHARS = 64 * 1024
MEMBERS_SEARCHED = 1000
SPAN_WINDOW = 50_000
SPAN_BYTES_REMEMBERED = 64 * MB
RESOURCE_BYTES = 8 * 1024
OTLP_BODY_VALUES = 1_000_000
LOADED_BODY_BYTES = 128 * MB
GZIP_RATIO = 200
GZIP_SPARE_BYTES = 72 * MB
GZIP_SPARE_RECORDS = 250_000
GZIP_SPARE_REJECTS = 10_000

# HTTP
BODY_BYTES = 32 * MB
BODY_EVENTS = 100_000
BODY_SECONDS = 30
READ_SECONDS = 30
ACKNOWLEDGE_SECONDS = 10
SHUTDOWN_SECONDS = 10
BYTES_IN_FLIGHT = 128 * MB
REQUESTS_IN_FLIGHT = 256
LISTED_ACTIONS = 100_000
FOLLOWED_ACTIONS = 100
CONDITIONS = 100
FILTER_VALUES = 1000
GROUPINGS = 20
FORM_BYTES = 256 * 1024
IMPORTS_AT_ONCE = 2
UPLOAD_PAUSE_SECONDS = 300
SESSION = timedelta(hours=12)
COOKIE_CHARS = 4000
RETURN_PATH_CHARS = 1500  # Of the page to which single sign-on leads back.
TOKEN_CHARS = 16
CONTROLS_CACHE_SECONDS = 0.25

# The SDK
SDK_SECONDS = 5
SDK_BATCH_EVENTS = 2000
SDK_BATCH_BYTES = 4 * MB
SDK_BUFFER_EVENTS = 50_000
SDK_BUFFER_BYTES = 64 * MB
SDK_DECISIONS_BACK = 2000
CALL_WRITES = 10_000
ANSWERED_WRITES = 100  # In one entry of the decisions topic.
ANSWER_WITHIN = timedelta(minutes=2)  # Nobody waits for the answer to an older `call.asked`.
SPOOL_BYTES = 1024 * MB

# Batches
BATCH_EVENTS = 20_000
BATCH_BYTES = 8 * MB
INSERT_BUFFER_BYTES = 16 * MB
# The pause between a role's inserts, unless its buffer is full. It can be longer with an embedded
# database, because a reader that waits for the rows is in the same process and ends the pause.
INSERT_SECONDS, EMBEDDED_INSERT_SECONDS = 0.25, 2
SLICE_EVENTS = 500  # Applied to the state store, or ruled on, before other tasks get to run.
SLICE_BYTES = MB // 8
STATE_CACHE_BYTES = 64 * MB
STATE_BUFFER_BYTES = 32 * MB
STATE_RECENT_BYTES = 24 * MB
PARAMETER_BYTES = 100_000
PAIRS_INLINE = 300
PAIRS_AT_ONCE = 10_000

# Undos
PLAN_ACTIONS = 1_000_000
SUBJECTS_AT_ONCE = 200_000  # Ids that one query lists for a plan.
SLICE_ACTIONS = 10_000  # Actions of a plan that are loaded and ruled on together.
LATER_WRITES = 16  # Later writes to one target that are loaded before a rule asks for more.
SCRATCH_CACHE_BYTES = 64 * MB
CHUNK_CHARS = 100_000
PARAMS_CHARS = 16_000
NAME_CHARS = 100
NOTE_CHARS = 4000
ATTEMPTS = 2
MAX_FAILURES = 5
CALLS_PER_TOOL = 128
POLLS_PER_TOOL = 8
REPLY_BYTES = 64 * 1024
RETRY_PAUSE = timedelta(milliseconds=500)
BUSY_PAUSE = timedelta(seconds=1)
LONGEST_BUSY_PAUSE = timedelta(minutes=1)
POLL_PAUSES = timedelta(seconds=1), timedelta(days=1)
POLL_FOR = timedelta(days=60)  # A customer has 45 days to claim a refund by bank transfer.
RECHECK_PAUSES = timedelta(minutes=10), timedelta(days=1)
LEASE_GRACE = timedelta(seconds=2)
REPORTS_NOTED = 100

# Incidents
TURNED_AWAY_LISTED = 1000
NEW_LISTED = 20
WAITS_LISTED = 10
WAITS_EXAMINED = 100  # The requested undos that are ruled on to find what holds them up.
LIFTED_FREEZES = 10_000  # Remembered for incidents' reports.
CUSTOMER_LINES = 20  # The actions that one cell of a customer's row describes.

# The gate
HOLD_BYTES = 2 * MB
HOLDS_AT_ONCE = 200
RUNS_PER_TOOL = 1024
CONTROLS_POLL_SECONDS = 0.5
CONTROLS_VALID_SECONDS = 1.5
OUTAGE_SECONDS = 60  # How long high-risk writes go on under the last known controls.
GATE_CATCH_UP_SECONDS = 2
LAPSE_SECONDS = 1
DEPENDENCY_PAUSE = timedelta(seconds=30)

# Comparing versions
CALL_SETTLES = timedelta(minutes=5)  # After its last action.
LONG_CALL = timedelta(hours=1)  # The longest wait, after a switch, for the long calls to end.
SAMPLED_CALLS = 1000  # Of each tool and version, whose arguments are compared.
SAMPLED_WRITES = 10  # Of each such call.
NAMED_CALLS = 100  # In the selection of a finding.
SAMPLED_BYTES = 8 * 1024  # Longer arguments are not compared.

# Monitors
ALERT_LISTED = 50
ALERT_POLL_SECONDS = 1
ALERT_BATCH_SECONDS = 10  # After an alert, so that a burst of failures shares the next alert.
ALERT_POST_SECONDS = 10
ALERT_PAUSE_SECONDS = 60
LAG_SECONDS = 60
RECENT_REJECTS = timedelta(hours=1)

# The watch
NEW_FOR = timedelta(days=7)
TRIAL_ACTIONS = 1000  # A version stays new until this many of its actions are older than NEW_FOR.
WATCHED_FOR = timedelta(days=1)  # After a version's last action.
RUNNING_FOR = timedelta(minutes=30)  # After a version's last action.
RELEASES = 10_000
LATEST_RELEASES = 10  # Listed however old they are.
RELEASE_TENANTS = 20
WATCHES = 100  # One for each set of tenants that tokens are restricted to.
WATCH_PAUSE_SECONDS = 15
WATCH_ROUND_SECONDS = 10
VERSION_ALERTS = 10  # In one round.
VERSION_SERIES = 20
ROLLOUT_CALLS = 1000

# Erasure
ERASURES_CACHE_SECONDS = 0.25  # How long a process may not know of an erasure.
COMPACTION_SECONDS = 120  # The wait for a store to remove replaced data from its files.

# Retention
SHORTEST_RETENTION = timedelta(days=1)  # So that "6m", meant as months, is refused.
RETENTION_SECONDS = 3600  # Between two passes.
RETENTION_RECORDS = 2500  # In one slice, which becomes one entry of the erasures topic.
RETENTION_STEP = 100  # Actions that are examined before other tasks get to run.
RETENTION_SLICES = 100  # These share one deletion, because each rewrites ClickHouse's parts.
RETENTION_SPANS = 2000  # In the text of one query.

# Maintenance
WATCH_SECONDS = 1
SWITCH_SECONDS = 5  # For other processes to follow a rebuild, before the old database goes.
AUDIT_LISTED = 100
AUDIT_MB = 512  # The memory for one comparison. The rest goes to disk.

# Checkpoints
CHECKPOINT_SECONDS = 60
LEAF_OFFSETS = 1000  # So `verify` names a place to within this many offsets.
LEAVES_AT_ONCE = 200
LEAF_SLICE_RECORDS = 250  # Hashed between two turns of a server's event loop.

# Queries and waits
SQL_ROWS = 1_000_000
SQL_BYTES = 128 * MB
SQL_CHARS = 100_000
SQL_AT_ONCE = 2
SQL_WAITING = 8
QUERIES_AT_ONCE = 4
QUERY_SECONDS = 60
QUERY_MB = 4096
REPORTS_SCANNED = 200_000  # Above this, a search of the whole ledger for a value is not repeated.
FOUND_ACTIONS = 1000
MATCHES_SHOWN = 10  # For one action that a search found.
CHART_BARS = 150
CHART_SERIES = 12
DRAWN_LINKS = 12
CONNECT_SECONDS = 10
STALL_SECONDS = 30
ANSWER_STALL_SECONDS = 3
LOCK_SECONDS = 150
