"""Users, groups, tokens and secrets."""
