"""Static shapes for sizes that have an upper bound: padding up to it, and a count beside it."""
