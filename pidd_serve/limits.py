"""Every fixed bound, with its reason."""

from typing import Final

KIB: Final = 1024
MIB: Final = 1024 * KIB

# Room for a few images in one input. `--max-body` changes it.
DEFAULT_MAX_BODY_BYTES: Final = 16 * MIB
MAX_HEADER_BYTES: Final = 64 * KIB
MAX_REQUEST_ID_CHARS: Final = 200

# Python's JSON codec recurses. Stored values get more room than bodies, since they wrap them.
MAX_BODY_DEPTH: Final = 128
MAX_STORED_DEPTH: Final = 256

# An entry or a step's result is held in memory whole, by us and by every reader. Counted as UTF-8.
MAX_VALUE_BYTES: Final = 32 * MIB

# An exception's text can quote a whole payload, and it is repeated in every reply about its turn.
MAX_ERROR_CHARS: Final = 8000

# A client stuck in a loop should hear about it long before it fills the disk.
MAX_QUEUED_TURNS: Final = 10_000
# What the chat tokens of one subject may have queued, so that one customer cannot fill the queue.
MAX_CHAT_QUEUED_TURNS: Final = 100
MAX_CHAT_QUEUED_BYTES: Final = 32 * MIB

# The same for signals, which may come long before a turn waits for them.
MAX_UNRECEIVED_SIGNALS: Final = 10_000
MAX_SIGNAL_NAME_CHARS: Final = 200
# A waiting turn lists this many of the signals that it waits for, in each entry that says so.
MAX_SIGNALS_SHOWN: Final = 20

# One uploaded file. `--max-upload` changes it.
DEFAULT_MAX_UPLOAD_BYTES: Final = 4096 * MIB
# A store that cannot grow fences its run, so an upload never takes the last of the disk.
DISK_RESERVE_BYTES: Final = 64 * MIB
# What the chat tokens of one subject may upload to a run: one file, all that are kept, and how many at one time.
MAX_CHAT_FILE_BYTES: Final = 100 * MIB
MAX_CHAT_UPLOADED_BYTES: Final = 256 * MIB
MAX_CHAT_UPLOADS: Final = 200
MAX_CHAT_UPLOADS_AT_ONCE: Final = 16
# Each file that an input attaches is looked up in the commit that admits it.
MAX_ATTACHMENTS: Final = 100
# Anthropic refuses an image of more than 5 MB, counted as base64. Of a larger one, a model is told only the path.
MAX_IMAGE_BYTES: Final = 3_750_000
# Of one message's attached images. They are held in memory, and 32 MB is the most that Anthropic takes in a request.
MAX_SHOWN_IMAGE_BYTES: Final = 16 * MIB
# A path in work/. With the run's own directory before it, a command can still open it.
MAX_PATH_BYTES: Final = 1024
# Python copies and removes a tree by recursion, so a deep one would stop a fork or a backup.
MAX_PATH_DEPTH: Final = 64
MAX_PAGE_FILES: Final = 1000
MAX_SEARCH_CHARS: Final = 1000

# A schedule is stored anew with each tick, and an open reads them all.
MAX_SCHEDULES: Final = 1000
MAX_SCHEDULE_BYTES: Final = 256 * KIB
# Even a tick that is skipped costs a sync and an entry.
MIN_SCHEDULE_EVERY_S: Final = 0.05

# All request bodies together get this much memory, or four times `--max-body` if that is more.
MIN_ALL_BODIES_BYTES: Final = 64 * MIB
# What one connection reads beyond the request that is being answered, and what all may hold, headers included.
MAX_READ_AHEAD_BYTES: Final = 64 * KIB
MAX_ALL_READ_AHEAD_BYTES: Final = 32 * MIB
# A request this small costs no more than its connection does, so it is never refused for lack of memory.
SMALL_REQUEST_BYTES: Final = 16 * KIB
# Connections leave this many descriptors to turns, imports and the killing of children. Streams and waiting
# requests leave as many again to short requests, such as the answer that they wait for.
RESERVED_DESCRIPTORS: Final = 128

# How long a client may take over a request's head, stay silent, or leave a reply unread. It holds off a park meanwhile.
CLIENT_TIMEOUT_S: Final = 30.0
# Slower than any real link. A body may fall CLIENT_TIMEOUT_S behind this pace.
MIN_BODY_BYTES_PER_S: Final = 1 * KIB
# How long a stop or a park waits for a connection that was accepted but has sent nothing.
FIRST_BYTE_GRACE_S: Final = 1.0
OPENING_WAIT_S: Final = 10.0
WRITE_LOCK_WAIT_S: Final = 10.0
# SIGKILL is immediate, unless the process is stuck in the kernel or is not ours to signal.
CHILD_DEATH_WAIT_S: Final = 5.0

# Readers share frames, so this bounds the memory of all slow readers together. One frame counts for no
# more than MAX_FRAME_WEIGHT_BYTES, or a single large entry would cut off a reader that keeps up.
MAX_READER_LAG_BYTES: Final = 16 * MIB
MAX_FRAME_WEIGHT_BYTES: Final = 2 * MIB
# The size of one read from the journal and of one write to a stream.
CHUNK_BYTES: Final = 256 * KIB
# Well under the 60 s after which common proxies drop a silent response.
PING_INTERVAL_S: Final = 15.0

DEFAULT_PAGE_ENTRIES: Final = 200
# Held turns pile up until a person sees to them, and a status must stay quick. It lists the newest.
MAX_HELD_SHOWN: Final = 100
# What an abort keeps of the output of running tool calls. It is held in memory until they end.
MAX_CUT_CALLS: Final = 64
MAX_CUT_OUTPUT_CHARS: Final = 50_000

PARTIAL_ANSWER_SAVE_INTERVAL_S: Final = 1.0
PARTIAL_ANSWER_UNSAVED_CHARS: Final = 1 * MIB
MAX_CONTENT_INDEX: Final = 1000

# The queue waits behind a turn that waits for its retry.
MAX_RETRY_AFTER_S: Final = 15 * 60
# How long a replay waits for a branch that is busy outside a verb to reach what it stored.
CATCH_UP_S: Final = 60.0
# A replay keeps stored results up to this length in memory, and reads each longer one when it is needed.
INLINE_RESULT_CHARS: Final = 128
# What a step closes over is compared before and after each call, unless it holds more values than this.
MAX_WATCHED_VALUES: Final = 1000
# If it has changed, so many objects are looked through to tell whether it is the turn's own.
MAX_TRACED_OBJECTS: Final = 50_000
# What an instance keeps of its conversation once a turn has read all of it. The rest is fetched each time.
MAX_KEPT_TRANSCRIPT_CHARS: Final = 8 * MIB

# The entries and the bytes that one commit prunes. In a live run, turns wait for it.
LIVE_PRUNE_SLICE: Final = (256, 512 * KIB)
PARKED_PRUNE_SLICE: Final = (20_000, 32 * MIB)
SHRINK_SLICE_PAGES: Final = 128
# A store of format 1 can only shrink all at once. A live one does so when it holds no more than this.
LIVE_REBUILD_BYTES: Final = 2 * MIB
# `--retain` sweeps ten times in its age, within these bounds.
MIN_SWEEP_INTERVAL_S: Final = 0.25
MAX_SWEEP_INTERVAL_S: Final = 600.0
# Longer than anything has been stored, and short enough for arithmetic in milliseconds.
MAX_AGE_S: Final = 10**12

# The pattern that finds a text's escaped forms is some fifty times its size.
MAX_REDACTED_BYTES: Final = 64 * KIB
# How long `redact` waits for a hosted run to park, which takes 5 s by default, and for passing readers of a store.
HOSTED_PARK_WAIT_S: Final = 10.0
READERS_WAIT_S: Final = 2.0

# Standard Webhooks advises 15 to 30 s for a try, retries over several days, and small bodies.
WEBHOOK_TIMEOUT_S: Final = 15.0
MAX_WEBHOOK_RETRY_S: Final = 15 * 60
WEBHOOK_GIVE_UP_S: Final = 3 * 24 * 3600
# So many tries in a row must have failed too, which takes a day. The run itself may have been down for those days.
WEBHOOK_GIVE_UP_TRIES: Final = 120
MAX_WEBHOOK_BYTES: Final = 64 * KIB
# Each of a host's posts takes a descriptor, for as long as its receiver hangs.
MAX_POSTS_AT_ONCE: Final = 64
# A letter to another run is never given up. It waits for a peer that is down, or for room in a queue.
MAX_LETTER_RETRY_S: Final = 30
# How often a host makes sure that the calls which its runs wait for can still end. That wakes no run.
CALL_CHECK_S: Final = 30.0
MAX_CALLS_SHOWN: Final = 100

# Under a host. The default of `--max-live` allows each instance this much, which leaves room for its children.
MEMORY_PER_INSTANCE_BYTES: Final = 64 * MIB
# An import that takes longer has most likely hung. A deploy's replay of the waiting turns gets as long.
APP_LOAD_WAIT_S: Final = 120.0
MAX_DEPLOY_CHECKS: Final = 200
DEFAULT_PAGE_RUNS: Final = 100
MAX_PAGE_RUNS: Final = 1000
# A peer is down if it takes this long to accept a connection, or to answer when it is asked for a sign of life.
PEER_CONNECT_WAIT_S: Final = 3.0
PEER_SILENCE_S: Final = 6.0
