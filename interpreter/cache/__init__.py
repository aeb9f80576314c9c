"""The compiled versions of a program or function."""
