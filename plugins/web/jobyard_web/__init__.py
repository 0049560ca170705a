"""Calls REST and SOAP services."""
