"""What a host can be asked to do, by any interface. Access is checked only here."""
