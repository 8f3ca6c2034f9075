"""One instance as a process: listening, signals and parking."""
