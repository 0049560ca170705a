"""The queries, by subject. `Tx` has one object for each."""
