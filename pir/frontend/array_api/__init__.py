"""The ops under the names of the Python array API. Outside a trace they compute at once."""
