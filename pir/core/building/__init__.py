"""Building ops: the insertion point, handles of values, and undoing what fails."""
