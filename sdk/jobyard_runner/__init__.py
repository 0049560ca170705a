"""The code of workers and their supervisor, and their protocol with the host."""
