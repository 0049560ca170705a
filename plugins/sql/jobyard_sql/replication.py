"""sql.replication: standbys are connected and keep up."""

from typing import Any

from pydantic import Field
from sqlalchemy import Connection

from jobyard_sdk import Context, Result
from jobyard_sql import codes
from jobyard_sql.database import DatabaseJob, SqlError, rows
from jobyard_sql.lag import LagReport, LagSettings, time_behind

_SENDERS = """
    SELECT concat_ws(' at ', application_name, host(client_addr)) AS name, state,
           CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
             - replay_lsn AS bytes,
           extract(epoch FROM replay_lag) AS seconds
    FROM pg_stat_replication
    WHERE state IS NULL OR (state <> 'backup' AND replay_lsn IS NOT NULL)
    ORDER BY 1"""
_RECEIVER = """
    SELECT status, latest_end_lsn - '0/0' AS latest, extract(epoch FROM latest_end_time) AS latest_at,
           pg_last_wal_replay_lsn() - '0/0' AS applied, extract(epoch FROM clock_timestamp()) AS now
    FROM pg_stat_wal_receiver"""
_AVAILABILITY_GROUPS = """
    SELECT r.replica_server_name AS server, DB_NAME(s.database_id) AS name, s.is_suspended,
           s.synchronization_state_desc AS state, s.secondary_lag_seconds AS seconds,
           COALESCE(s.log_send_queue_size, 0) + COALESCE(s.redo_queue_size, 0) AS kilobytes
    FROM sys.dm_hadr_database_replica_states s
    JOIN sys.availability_replicas r ON r.replica_id = s.replica_id
    WHERE s.is_local = 0"""
_NEEDS_RIGHTS = "this user may not see the state of replication; grant it the role pg_monitor"


class ReplicationSettings(LagSettings):
    standbys: int = Field(1, ge=1, description="On a primary: how many standbys must be connected")


class Replication(DatabaseJob):
    Settings = ReplicationSettings

    def use(self, connection: Connection, ctx: Context) -> Result:
        settings: ReplicationSettings = ctx.settings
        report = LagReport(settings)
        if settings.kind == "mssql":
            check_availability_groups(connection, settings, report)
        elif rows(connection, "SELECT pg_is_in_recovery()")[0][0]:
            _check_standby(connection, ctx.state, report)
        else:
            _check_primary(connection, settings, report)
        return report.result()


def _check_primary(connection: Connection, settings: ReplicationSettings, report: LagReport) -> None:
    standbys = rows(connection, _SENDERS)
    if any(standby.state is None for standby in standbys):
        raise SqlError(_NEEDS_RIGHTS, codes.SETUP)
    _check_count(len(standbys), settings, report)
    for standby in standbys:
        # The server still shows the last measured lag for a while after the standby has caught up.
        seconds = float(standby.seconds or 0) if standby.bytes > 0 else 0
        if standby.state == "catchup" and standby.seconds is None:
            report.fail(f"{standby.name} is still catching up", codes.LAG)
        report.lag(standby.name, seconds, codes.LAG, "lag_seconds")
    report.metrics["lag_bytes"] = max([0, *(int(standby.bytes) for standby in standbys)])


def _check_standby(connection: Connection, state: dict[str, Any], report: LagReport) -> None:
    receivers = rows(connection, _RECEIVER)
    if receivers and receivers[0].status is None:
        raise SqlError(_NEEDS_RIGHTS, codes.SETUP)
    if not receivers or receivers[0].status != "streaming":
        raise SqlError("the standby is not streaming from its primary", codes.NOT_REPLICATING)
    _, latest, latest_at, applied, now = receivers[0]
    latest, applied = int(latest or 0), int(applied)
    seconds = time_behind(
        state, latest=latest, latest_at=float(latest_at or now), applied=applied, now=float(now)
    )
    report.lag("the standby", seconds, codes.LAG, "lag_seconds")
    report.metrics["lag_bytes"] = max(latest - applied, 0)


def check_availability_groups(
    connection: Connection, settings: ReplicationSettings, report: LagReport
) -> None:
    replicas = rows(connection, _AVAILABILITY_GROUPS)
    _check_count(len({replica.server for replica in replicas}), settings, report)
    for replica in replicas:
        name = f"{replica.name} on {replica.server}"
        if replica.is_suspended or replica.state not in ("SYNCHRONIZED", "SYNCHRONIZING"):
            state = "suspended" if replica.is_suspended else str(replica.state).lower()
            report.fail(f"{name} is {state}", codes.NOT_REPLICATING)
        else:
            report.lag(
                name, float(replica.seconds or 0) if replica.kilobytes else 0, codes.LAG, "lag_seconds"
            )
    report.metrics["lag_bytes"] = max([0, *(1024 * replica.kilobytes for replica in replicas)])


def _check_count(connected: int, settings: ReplicationSettings, report: LagReport) -> None:
    report.metrics["standbys"] = connected
    if connected < settings.standbys:
        report.fail(f"standbys connected: {connected} of {settings.standbys}", codes.NOT_REPLICATING)
