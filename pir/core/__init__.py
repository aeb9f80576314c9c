"""The IR itself. It knows no dialect: ops reach it through the registry."""
