"""What `send` and `chat` share."""
