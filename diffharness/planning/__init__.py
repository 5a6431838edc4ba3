"""From a run's options to its cases and its backends."""
