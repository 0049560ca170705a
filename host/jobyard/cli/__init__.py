"""The command line: a client of the API, the author's kit, and `serve`."""

import io
import os
import sys

INTERRUPTED = 130


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # Or Python would complain as it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _run() -> None:
    # Imported here, so that Ctrl-C is quiet from the first moment.
    from jobyard.cli.output import complain
    from jobyard.cli.root import app
    from jobyard.model.errors import JobyardError

    try:
        app(prog_name="jobyard", windows_expand_args=False)
    except JobyardError as error:
        complain(str(error))
        sys.exit(1)
    finally:
        sys.stdout.flush()
