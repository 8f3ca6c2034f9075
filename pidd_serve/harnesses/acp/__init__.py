"""`--acp`: a turn is one prompt to a coding agent that speaks the Agent Client Protocol.

Only `agent` and `environment` are imported at start-up. The others load the SDK, which a wake must not wait for.
"""
