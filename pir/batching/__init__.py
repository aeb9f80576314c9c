"""`vmap`: the ops for one batch element, built again for the whole batch."""
