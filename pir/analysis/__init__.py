"""Questions about a program that several transformations ask. Nothing here changes it."""
