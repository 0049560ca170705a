"""Reads the files that go with a mail."""

from jobyard.alerts.channels.mail import Attachments
from jobyard.model.alert import Alert
from jobyard.model.errors import NotFound
from jobyard.model.units import format_size
from jobyard.store import Store
from jobyard.store.file_store import FileStore

MAX_SIZE = 20 * 2**20
_DELETED = Attachments(
    {}, "No files are attached: the run was deleted from the history, with any that it had."
)


def read_attachments(store: Store, alert: Alert) -> Attachments:
    if alert.run is None:
        return Attachments({})
    with store.read() as tx:
        runs = [run for run in tx.history.summaries([alert.run]) if run.group == alert.group]
        files = tx.files.of_runs([alert.run]).get(alert.run, [])
    if not runs:
        return _DELETED
    if (size := sum(file.size for file in files)) > MAX_SIZE:
        return left_out(alert, f"they are {format_size(size)}, and a mail takes {format_size(MAX_SIZE)}")
    try:
        contents = {file.name: b"".join(FileStore(store).read(file)) for file in files}
    except NotFound:
        return _DELETED
    if (shards := runs[0].shards) > 1:
        return Attachments(
            contents, f"Of this step's {shards:,} runs, only run {alert.run} has its files here."
        )
    return Attachments(contents)


def left_out(alert: Alert, reason: str) -> Attachments:
    return Attachments(
        {}, f"The run's files are not attached: {reason}. Get them with: jobyard files {alert.run}"
    )
