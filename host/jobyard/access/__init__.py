"""Users, roles, tokens and secrets."""
