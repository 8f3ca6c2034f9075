"""What each verb of `Turn` does when it is new, and what it gives when it is stored."""
