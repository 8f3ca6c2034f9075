"""An instance under `pidd-serve host`. It has no address of its own, only a line to the front."""
