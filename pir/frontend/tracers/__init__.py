"""What a traced function holds in place of arrays, numbers and lists, and the trace's state."""
