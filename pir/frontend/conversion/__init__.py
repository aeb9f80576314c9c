"""Source conversion, as in AutoGraph: Python's syntax becomes calls into `runtime`."""
