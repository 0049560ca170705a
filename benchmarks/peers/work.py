import time


def mark(path, due=None):
    """With no `due`, it was due at the top of the second."""
    entered = time.time()
    with open(path, "a") as file:
        file.write(f"{due or int(entered):.6f} {entered:.6f}\n")
