"""Reads a home's records through the API, and rewrites the values in a SQLite file."""

import sqlite3
from contextlib import closing

HOST_NAME = "alpha"

_FIELDS = {
    "runs": "job group release host trigger attempt shard shards scheduled_for started_at finished_at "
    "status code message detail value metrics cpu_seconds peak_memory",
    "jobs": "plugin group state next_run_at class uses settings env schedule timezone after timeout "
    "retry expect shards sources",
    "releases": "version live size uploaded_at uploaded_by",
    "groups": "trusted",
    "users": "admin roles",
    "tokens": "user name created_at expires_at",
    "secrets": "missing updated_at updated_by jobs notifiers",
    "notifiers": "kind source all_groups",
    "deliveries": "group notifier event job run state created_at",
    "audit": "at user action target group outcome detail",
}
KINDS = [*_FIELDS, "logs", "states"]


def read_records(host):
    """For each of `KINDS`, the records by name or id, less the fields that a restart changes."""
    runs = [run for run in host.runs() if run["finished_at"]]
    jobs = [host.job(job["id"]) for job in host.items("/jobs")]
    for job in jobs:
        job["settings"].pop("password", None)  # it has to reach the run, not to be shown
    found = {
        "runs": {run["id"]: host.get(f"/runs/{run['id']}") for run in runs},
        "jobs": {job["id"]: job for job in jobs},
        "releases": {each["release"]: each for each in host.items("/plugins/greeter/releases")},
    }
    for kind in ("groups", "users"):
        found[kind] = {each["name"]: each for each in host.items(f"/{kind}")}
    for kind in ("secrets", "notifiers"):
        found[kind] = {f"{each['group']}/{each['name']}": each for each in host.items(f"/{kind}")}
    for kind in ("tokens", "deliveries", "audit"):
        found[kind] = {each["id"]: each for each in host.items(f"/{kind}")}
    records = {
        kind: {str(key): {name: each[name] for name in fields.split()} for key, each in found[kind].items()}
        for kind, fields in _FIELDS.items()
    }
    records["logs"] = {str(run["id"]): host.log(run) for run in runs}
    records["states"] = {
        f"{job}/{each['shard']}": each["state"]
        for job in ("reports.counter", "reports.sharded")
        for each in host.get(f"/jobs/{job}/state")["items"]
    }
    return records


def rewrite_sqlite(file, change):
    """Passes every text, and every integer as text, through `change`. No old value stays in a free page."""

    def changed(value):
        return type(value)(change(str(value))) if isinstance(value, int | str) else value

    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.create_function("changed", 1, changed)
        database.execute("BEGIN")
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        for table, name in columns.fetchall():
            column = f'"{name}"'
            database.execute(
                f'UPDATE "{table}" SET {column} = changed({column}) WHERE {column} != changed({column})'
            )
        database.execute("COMMIT")
        database.execute("VACUUM")
