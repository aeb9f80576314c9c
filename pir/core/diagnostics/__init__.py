"""Errors, and the places in the user's code that they cite."""
