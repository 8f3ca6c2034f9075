"""Tokens, and the secrets that are kept from children and masked in their output."""
