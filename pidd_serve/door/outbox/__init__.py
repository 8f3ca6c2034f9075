"""Webhooks and letters to other runs. An instance that has neither imports none of this."""
