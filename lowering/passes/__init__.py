"""Rewrites that prepare a program for one back end."""
