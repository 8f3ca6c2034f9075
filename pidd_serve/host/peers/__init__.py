"""A fixed set of hosts, on several machines, which share the runs between them by name."""
