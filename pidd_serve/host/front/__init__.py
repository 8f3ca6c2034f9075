"""The host's HTTP side. It checks tokens, answers the host's own routes, and passes the rest on to instances."""
