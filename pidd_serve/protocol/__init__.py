"""The shapes of requests and entries, the JSON codec, and a turn's states. No I/O."""
