"""Sets the limits and default durations. Past a limit the answer is a quick error, with nothing stored."""

KIB = 1024
MIB = 1024 * KIB

BODY_BYTES = MIB
SUBJECT_CHARACTERS = 200
LABEL_CHARACTERS = 64
KEY_CHARACTERS = 200
NOTE_CHARACTERS = 4096
DATA_BYTES = 256 * KIB
DATA_LEVELS = 32
FILES = 64
FILES_BYTES = 16 * MIB
REFS = 64
PATH_CHARACTERS = 4096
RECIPIENTS = 256
TAGS = 16
POST_BYTES = 16 * KIB
PROMPT_BYTES = 64 * KIB  # A prompt with more input is not shown, and so cannot be answered through ax.
OPEN_TASKS = 100_000
TAIL_ENTRIES = 100
TAKE_DECISION_SECONDS = 2  # A waiting hook must get a decision this soon, or it is not applied.
CONFIRM_DECISION_SECONDS = 3  # The hook then watches this long for the dialog to close.

# One request holds at most one message of the largest size, with its files.
REQUEST_BYTES = 20 * MIB
DRAFTS = 512
PAGE = 50
LARGEST_PAGE = 1000

# A harness cuts longer output. Codex has the least room: 10,000 bytes, with a model that it does not know.
OUTPUT_BYTES = 9800
# Claude Code shows 30,000 characters of a command's output, and 25,000 tokens of a tool's.
LARGER_OUTPUTS = {"claude": 24_000}
FILES_LISTED = 8  # A long message that was saved shows this many of its files. Its text lists them all.

LIFETIME_SECONDS = 3 * 24 * 3600
LONGEST_LIFETIME_SECONDS = 365 * 24 * 3600
REPLY_WAIT_SECONDS = 100
LEASE_SECONDS = 10 * 60
LONGEST_RENEWAL_SECONDS = 2 * 3600
TRIES = 3
