"""One pass through a turn function, made deterministic: see "Replay" in docs/architecture.md."""
