"""The fixed bounds of the model harness, with their reasons."""

from typing import Final

from pidd_serve.limits import MIB

DEFAULT_MAX_STEPS: Final = 50
# A model may think for ten minutes and send only pings. This is well inside the default --stall-timeout.
DEFAULT_SILENCE_S: Final = 900.0
# An empty reply comes at once and is often a fluke, so it is not worth a wait.
EMPTY_REPLY_TRIES: Final = 3
# Failures in a row that looked passing, after which a smaller view is tried, and after which it is kept.
STRIKES_TO_TRY: Final = 3
STRIKES_TO_KEEP: Final = 6
# For a provider that reports no usage, so that a token budget still binds.
CHARS_PER_TOKEN: Final = 4
# Under a limit on tokens or cost, a reply is counted each time it has grown by this much. A kill hides no more.
COUNT_EVERY_CHARS: Final = 2000
# An image costs a model about 1,500 tokens, whatever its bytes.
IMAGE_WEIGHT_CHARS: Final = 6000

# Each request is built from the whole view, so even an endless context is summarised here.
MAX_VIEW_MESSAGES: Final = 1000
# A request is copied several times on its way out, and Anthropic takes only small images in one that has over 20.
MAX_VIEW_IMAGES: Final = 20
MAX_VIEW_IMAGE_CHARS: Final = 8 * MIB
# A summary must leave room for the work, and still be able to say something.
MIN_SUMMARY_CHARS: Final = 400
MAX_SUMMARY_CHARS: Final = 16_000
# A model that refuses to read this little cannot be given a summary to write.
MIN_TRANSCRIPT_CHARS: Final = 500
# What later turns are shown of an input that did not fit.
LEFT_OUT_CHARS: Final = 500

# A model that has twice been told what is wrong with its answer seldom gets it right later.
MAX_OUTPUT_TRIES: Final = 3
# `--max-steps` binds each sub-agent apart, so it does not stop an agent that keeps handing its work to itself.
MAX_SUB_AGENT_DEPTH: Final = 5

# A few results of this size fit the context of any hosted model.
MAX_OUTPUT_CHARS: Final = 30_000
# The tools that the user supplies know better how much is worth returning.
MAX_RESULT_CHARS: Final = 100_000
# A file is held whole while it is masked or edited.
MAX_FILE_BYTES: Final = 16 * MIB

BASH_TIMEOUT_S: Final = 120
# Room for a build, and well inside the default --stall-timeout.
MAX_CALL_S: Final = 600
# A server that is started with npx or uvx may have to download itself first.
MCP_START_S: Final = 120
# More pages of tools than any model could be offered. A list that is longer has a cursor that never ends.
MAX_MCP_PAGES: Final = 200
