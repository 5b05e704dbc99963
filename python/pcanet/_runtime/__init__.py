"""Native module loading, threads, memory limits, argument validation and type aliases."""
