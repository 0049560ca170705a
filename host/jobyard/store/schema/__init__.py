"""The tables, and upgrading a database to them."""
