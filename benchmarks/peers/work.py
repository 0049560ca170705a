import time


def record(path, due=None):
    """With no `due`, it was due at the top of the second."""
    started = time.time()
    with open(path, "a") as file:
        file.write(f"{due or int(started):.6f} {started:.6f}\n")
