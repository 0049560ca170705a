"""One run outside any fleet, for a plugin's author."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jobyard.model.limits import Limits
from jobyard.model.run_request import RunRequest
from jobyard.model.run_status import Status
from jobyard.model.worker_events import RunResult
from jobyard.workers.launchers.env_vars import FOR_CHILD_PYTHONS, common_variables, passed_variables
from jobyard.workers.output.secret_masking import Masker
from jobyard.workers.output.validation import describe_exit, fill_in
from jobyard.workers.process.active_run import ActiveRun
from jobyard.workers.process.handshake import plugin_of
from jobyard_runner.protocol import encode, python_command

_TERMINAL = ("TERM", "COLORTERM", "NO_COLOR", "COLUMNS", "LINES")


def run_in_foreground(order: RunRequest, limits: Limits, pass_env: Sequence[str] = ()) -> RunResult:
    """Runs it in a child process that has this terminal, with a worker's imports, context and results.

    A debugger must not be cut short, so no timeout, memory limit or confinement applies.
    What it prints goes straight to the terminal, unmasked.
    """
    run = ActiveRun(order, position=0, queued_at=0)
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "request"), Path(folder, "answer")
        plugin = plugin_of(order.pool_spec, [order.job_class])
        request.write_bytes(encode([vars(plugin), run.order.as_message(), limits.max_value]))
        env = common_variables() | FOR_CHILD_PYTHONS | passed_variables([*_TERMINAL, *pass_env])
        process = subprocess.Popen(python_command("foreground", str(request), str(answer)), env=env)
        while process.returncode is None:
            with contextlib.suppress(KeyboardInterrupt):  # Ctrl-C is for the job, or its debugger
                process.wait()
        if not answer.exists():
            return run.ending(Status.CRASHED, f"the process {describe_exit(process.returncode)}")
        started_at, finished_at, outcome = json.loads(answer.read_bytes())
    masker = Masker()
    masker.learn(order.secrets)
    ended = RunResult(order.run_id, Status.OK, finished_at, started_at)
    fill_in(ended, outcome, masker, limits.max_value)
    return ended
