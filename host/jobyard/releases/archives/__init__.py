"""Reading and writing zip and rar files."""
