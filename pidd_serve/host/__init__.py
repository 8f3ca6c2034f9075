"""Supervising runs: holding their address, and starting an instance when one is needed."""
