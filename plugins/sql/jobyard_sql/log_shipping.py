"""sql.log_shipping: the transaction log is archived and restored in time."""

import re
from typing import Any

from pydantic import Field, SecretStr
from sqlalchemy import URL, Connection

from jobyard_sdk import Context, Result
from jobyard_sdk.units import Duration
from jobyard_sql import codes
from jobyard_sql.database import DatabaseJob, DatabaseUrl, SqlError, connect, parse_url, rows
from jobyard_sql.lag import LagReport, LagSettings, time_behind

_ARCHIVER = """
    SELECT pg_is_in_recovery() AS is_standby, current_setting('archive_mode') <> 'off' AS enabled,
           last_archived_wal, extract(epoch FROM last_archived_time) AS archived_at, last_failed_wal,
           last_failed_time > coalesce(last_archived_time, '-infinity') AS failing,
           pg_size_bytes(current_setting('wal_segment_size')) AS segment_size,
           extract(epoch FROM clock_timestamp()) AS now
    FROM pg_stat_archiver"""
_WAITING = """
    SELECT count(*), coalesce(extract(epoch FROM clock_timestamp() - min(modification)), 0)
    FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready'"""
_MONITOR_TABLES = """
    SELECT 'backup' AS step, primary_database AS name, last_backup_date_utc AS done, GETUTCDATE() AS now
    FROM msdb.dbo.log_shipping_monitor_primary
    UNION ALL SELECT 'copy', secondary_database, last_copied_date_utc, GETUTCDATE()
    FROM msdb.dbo.log_shipping_monitor_secondary
    UNION ALL SELECT 'restore', secondary_database, last_restored_date_utc, GETUTCDATE()
    FROM msdb.dbo.log_shipping_monitor_secondary"""


class LogShippingSettings(LagSettings):
    warning: Duration = Field(Duration("30m"), description="Warn when a step is further behind")
    critical: Duration = Field(Duration("1h"), description="Fail when a step is further behind")
    standby_url: DatabaseUrl | None = Field(
        None, description="The server that restores the log, to check it too"
    )
    standby_password: SecretStr = Field(SecretStr(""), description="Its password. Default: password")

    def model_post_init(self, context: object) -> None:
        super().model_post_init(context)
        if self.standby and self.standby.get_backend_name() != self.kind:
            raise ValueError("url and standby_url must be the same kind of database")

    @property
    def standby(self) -> URL | None:
        if not self.standby_url:
            return None
        url = parse_url(self.standby_url.get_secret_value(), self.standby_password.get_secret_value())
        return url if url.password else url.set(password=self.password.get_secret_value() or None)


class LogShipping(DatabaseJob):
    Settings = LogShippingSettings

    def use(self, connection: Connection, ctx: Context) -> Result:
        settings: LogShippingSettings = ctx.settings
        report = LagReport(settings)
        if settings.kind == "mssql":
            check_monitor_tables(connection, report)
        else:
            archiver = _check_archiving(connection, report)
        if settings.standby:
            with connect(ctx, settings.standby) as standby:
                if settings.kind == "mssql":
                    check_monitor_tables(standby, report)
                else:
                    _check_restoring(standby, archiver, ctx.state, report)
        return report.result()


def _check_archiving(primary: Connection, report: LagReport) -> Any:
    [archiver] = rows(primary, _ARCHIVER)
    if archiver.is_standby:
        # To a standby, an idle primary and a broken archive look the same.
        raise SqlError("url is a standby; give the primary as url, and this one as standby_url", codes.SETUP)
    if not archiver.enabled:
        raise SqlError("archive_mode is off, so no WAL is archived", codes.SETUP)
    [(waiting, seconds)] = rows(primary, _WAITING)
    report.metrics["waiting_files"] = waiting
    if waiting and archiver.failing:
        report.fail(
            f"archiving {archiver.last_failed_wal} fails; see the server's log", codes.ARCHIVE_FAILING
        )
    report.lag("archiving", float(seconds), codes.ARCHIVE_LAG, "archive_lag_seconds")
    return archiver


def _check_restoring(standby: Connection, archiver: Any, state: dict[str, Any], report: LagReport) -> None:
    [(restoring, applied)] = rows(standby, "SELECT pg_is_in_recovery(), pg_last_wal_replay_lsn() - '0/0'")
    if not restoring:
        report.fail("standby_url is not a standby, or has been promoted", codes.NOT_REPLICATING)
        return
    seconds = 0.0
    # A segment's name is its timeline and the two halves of its position. History files do not match.
    if segment := re.match(r"[0-9A-F]{8}([0-9A-F]{8})([0-9A-F]{8})", archiver.last_archived_wal or ""):
        start = (int(segment[1], 16) << 32) + int(segment[2], 16) * archiver.segment_size
        archived_at, now = float(archiver.archived_at), float(archiver.now)
        seconds = time_behind(state, latest=start + 1, latest_at=archived_at, applied=int(applied), now=now)
    report.lag("restoring", seconds, codes.RESTORE_LAG, "restore_lag_seconds")


def check_monitor_tables(connection: Connection, report: LagReport) -> None:
    steps = rows(connection, _MONITOR_TABLES)
    if not steps:
        raise SqlError("log shipping is not set up on this server", codes.SETUP)
    for step, name, done, now in steps:
        code, stage = (codes.ARCHIVE_LAG, "archive") if step == "backup" else (codes.RESTORE_LAG, "restore")
        if done is None:
            report.fail(f"the {step} of {name} has never run", code)
        else:
            report.lag(f"the {step} of {name}", (now - done).total_seconds(), code, f"{stage}_lag_seconds")
