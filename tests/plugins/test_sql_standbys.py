"""sql.replication and sql.log_shipping."""

import time

import pytest
from jobyard_sql import codes
from jobyard_sql.database import parse_url
from jobyard_sql.lag import LagReport, time_behind
from jobyard_sql.log_shipping import LogShipping, check_monitor_tables
from jobyard_sql.replication import Replication, check_availability_groups
from sqlalchemy import NullPool, create_engine

from jobyard_sdk.testing import run_job
from tests.support.postgres import Postgres
from tests.support.waiting import wait_for

STRICT = {"warning": "200ms", "critical": "1h"}
OK = ("ok", None)


@pytest.fixture(scope="module")
def primary():
    with Postgres(archive=True, autovacuum="off") as server:
        server.execute("CREATE TABLE notes (n int)")
        yield server


def status_and_code(job, url, **settings):
    result = run_job(job, {"url": url, **STRICT, **settings}).result
    assert result.status != "exception", result.detail
    return result.status, result.code


def becomes(expected, job, url, **settings):
    wait_for(lambda: status_and_code(job, url, **settings) == expected, timeout=90, what=expected)


def write(primary):
    primary.execute("INSERT INTO notes VALUES (1)")
    primary.execute("SELECT pg_switch_wal()")
    return time.monotonic()


def pause(standby):
    standby.execute("SELECT pg_wal_replay_pause()")
    wait_for(lambda: standby.execute("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])


def test_streaming_replication_seen_from_both_ends(primary):
    assert status_and_code(Replication, primary.url()) == ("critical", codes.NOT_REPLICATING)
    with primary.standby(wal_receiver_status_interval=1) as standby:
        ends = [primary.url(), standby.url()]
        written = write(primary)
        wait_for(lambda: time.monotonic() - written > 0.3)  # an idle primary is not lag
        for url in ends:
            becomes(OK, Replication, url)
        assert status_and_code(Replication, primary.url(), standbys=2) == ("critical", codes.NOT_REPLICATING)

        pause(standby)
        write(primary)
        for url in ends:
            becomes(("warning", codes.LAG), Replication, url)
            assert status_and_code(Replication, url, critical="200ms") == ("critical", codes.LAG)
        standby.execute("SELECT pg_wal_replay_resume()")
        for url in ends:
            becomes(OK, Replication, url)

        primary.execute(f"CREATE USER guest PASSWORD '{primary.password}'")
        assert status_and_code(Replication, primary.url().replace("jobyard", "guest")) == (
            "critical",
            codes.SETUP,
        )
        standby.execute("ALTER SYSTEM SET primary_conninfo = ''")
        standby.execute("SELECT pg_reload_conf()")
        for url in ends:
            becomes(("critical", codes.NOT_REPLICATING), Replication, url)


def test_restoring_from_the_archive(primary):
    with primary.standby(streaming=False) as standby:
        both = {"url": primary.url(), "standby_url": standby.url()}
        written = write(primary)
        wait_for(lambda: time.monotonic() - written > 0.3)  # an idle primary is not lag
        becomes(OK, LogShipping, **both)

        pause(standby)
        write(primary)
        becomes(("warning", codes.RESTORE_LAG), LogShipping, **both)
        standby.execute("SELECT pg_wal_replay_resume()")
        becomes(OK, LogShipping, **both)
        assert status_and_code(LogShipping, standby.url()) == ("critical", codes.SETUP)
    assert status_and_code(LogShipping, primary.url(), standby_url=primary.url()) == (
        "critical",
        codes.NOT_REPLICATING,
    )


def test_archiving_that_stalls_or_fails(primary):
    def archive_with(command):
        primary.execute(f"ALTER SYSTEM SET archive_command = {command}")
        primary.execute("SELECT pg_reload_conf()")
        wait_for(
            lambda: command == "DEFAULT" or f"'{primary.execute('SHOW archive_command')[0][0]}'" == command
        )
        write(primary)

    archive_with("''")
    becomes(("warning", codes.ARCHIVE_LAG), LogShipping, primary.url())
    archive_with("'false'")
    becomes(("critical", codes.ARCHIVE_FAILING), LogShipping, primary.url())
    archive_with("DEFAULT")
    becomes(OK, LogShipping, primary.url())


def test_a_server_that_does_not_archive(postgres):
    assert status_and_code(LogShipping, postgres.url()) == ("critical", codes.SETUP)


def test_lag_counts_from_the_oldest_position_that_is_not_applied():
    state = {}
    assert time_behind(state, latest=10, latest_at=0, applied=10, now=5000) == 0
    assert time_behind(state, latest=20, latest_at=5999, applied=10, now=6000) == 1
    assert time_behind(state, latest=30, latest_at=6060, applied=10, now=6060) == 61
    assert time_behind(state, latest=40, latest_at=6120, applied=25, now=6120) == 60
    for step in range(1000):
        behind = time_behind(state, latest=50 + step, latest_at=7000 + step, applied=25, now=7000 + step)
    assert behind == 7999 - 6060 and len(state["pending"]) <= 200
    assert time_behind(state, latest=2000, latest_at=8000, applied=2000, now=9000) == 0


@pytest.fixture(scope="module")
def monitor_database(postgres):
    """Not SQL Server: tables of the same names and columns, for the same statements to read."""
    postgres.execute("CREATE DATABASE msdb")
    postgres.execute(
        """CREATE SCHEMA dbo; CREATE SCHEMA sys;
        CREATE FUNCTION getutcdate() RETURNS timestamp
            LANGUAGE sql AS $$ SELECT timestamp '2027-01-01 12:00' $$;
        CREATE FUNCTION db_name(int) RETURNS text LANGUAGE sql AS $$ SELECT 'shop' $$;
        CREATE TABLE dbo.log_shipping_monitor_primary (primary_database text, last_backup_date_utc timestamp);
        CREATE TABLE dbo.log_shipping_monitor_secondary (
            secondary_database text, last_copied_date_utc timestamp, last_restored_date_utc timestamp);
        CREATE TABLE sys.availability_replicas AS SELECT 1 AS replica_id, 'east' AS replica_server_name;
        CREATE TABLE sys.dm_hadr_database_replica_states (
            synchronization_state_desc text, is_suspended bool, secondary_lag_seconds int,
            redo_queue_size int, log_send_queue_size int,
            is_local int DEFAULT 0, replica_id int DEFAULT 1, database_id int)""",
        url=postgres.url("msdb"),
    )
    return create_engine(parse_url(postgres.url("msdb")), poolclass=NullPool)


@pytest.mark.parametrize(
    ("backup", "restore", "expected"),
    [
        ("11:50", "'2027-01-01 11:45'", OK),
        ("11:20", "'2027-01-01 11:45'", ("warning", codes.ARCHIVE_LAG)),
        ("11:50", "'2027-01-01 09:00'", ("critical", codes.RESTORE_LAG)),
        ("11:50", "NULL", ("critical", codes.RESTORE_LAG)),
    ],
)
def test_the_monitor_tables_of_sql_server(monitor_database, backup, restore, expected):
    report = LagReport(LogShipping.Settings(url="mssql://127.0.0.1"))
    with monitor_database.connect() as connection:
        connection.exec_driver_sql(
            f"""INSERT INTO dbo.log_shipping_monitor_primary VALUES ('shop', '2027-01-01 {backup}');
            INSERT INTO dbo.log_shipping_monitor_secondary VALUES ('shop', '2027-01-01 11:55', {restore})"""
        )
        check_monitor_tables(connection, report)
    assert (report.result().status, report.result().code) == expected


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("'SYNCHRONIZING', false, 900, 0", OK),
        ("'SYNCHRONIZING', false, 90, 64", ("warning", codes.LAG)),
        ("'NOT SYNCHRONIZING', true, 0, 0", ("critical", codes.NOT_REPLICATING)),
        ("'SYNCHRONIZED', false, 0, 0, 0, 1", ("critical", codes.NOT_REPLICATING)),
    ],
)
def test_the_availability_groups_of_sql_server(monitor_database, row, expected):
    settings = Replication.Settings(url="mssql://127.0.0.1")
    report = LagReport(settings)
    with monitor_database.connect() as connection:
        connection.exec_driver_sql(f"INSERT INTO sys.dm_hadr_database_replica_states VALUES ({row})")
        check_availability_groups(connection, settings, report)
    assert (report.result().status, report.result().code) == expected
