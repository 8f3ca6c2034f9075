"""Clock, tasks, logs, the terminal and system calls. Nothing here knows what a run is."""
