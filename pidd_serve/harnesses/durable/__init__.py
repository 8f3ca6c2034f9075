"""A durable engine for pydantic-ai, and the turn function that serves an agent on it."""
