"""The jobyard host."""
