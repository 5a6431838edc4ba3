"""From one concrete case on one backend to its records."""
