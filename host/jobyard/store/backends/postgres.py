"""PostgreSQL: the only thing that the hosts of a cluster share."""

import os
import secrets
import threading
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict

from jobyard.model.errors import Refused
from jobyard.model.timestamps import Micros
from jobyard.store.pubsub import PubSub, Topic

_LOCK_ID = 0x6A6F6279
_FROZEN_AFTER = "3s"
_MAX_LOCK_ATTEMPTS = 10

# So that a cut cable is an error within seconds, not a wait of many minutes.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
    "keepalives_count": 5,
    "tcp_user_timeout": 10_000,
    "application_name": "jobyard",
    "client_encoding": "utf8",
}

_TAKE_LOCK = f"""
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
    FROM (SELECT pg_advisory_xact_lock({_LOCK_ID}) OFFSET 0) AS held
"""

# The server's own idle timeout misses a host that froze in the middle of sending or receiving.
_END_FROZEN_HOLDER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LOCK_ID} AND granted
      AND datname = current_database() AND usename = current_user AND application_name <> 'jobyard, patient'
      AND wait_event_type = 'Client'
      AND greatest(state_change, query_start) < clock_timestamp() - interval '{_FROZEN_AFTER}'
"""


def _read_url(url: str) -> dict[str, Any]:
    scheme, _, rest = url.strip().partition("://")
    try:
        if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
            raise psycopg.ProgrammingError
        parameters = conninfo_to_dict(f"postgresql://{rest}")
        # A bare @ or / in a password would make part of it the host or port, which messages name.
        if "@" in f"{parameters.get('host')}{parameters.get('dbname')}":
            raise psycopg.ProgrammingError
        if not all(port.isdigit() for port in str(parameters.get("port", 0)).split(",") if port):
            raise psycopg.ProgrammingError
    except psycopg.ProgrammingError:
        raise Refused(
            "the database URL cannot be read; write postgresql://user:password@host:5432/name, "
            "with any @ / : or % in the password percent-encoded"
        ) from None
    return parameters


class Postgres:
    shared = True

    def __init__(self, url: str) -> None:
        self._parameters: dict[str, Any] = _DEFAULTS | _read_url(url)
        address = ":".join(str(self._parameters[key]) for key in ("host", "port") if key in self._parameters)
        self.label = f"{self._parameters.get('dbname', '')} on {address or 'this machine'}".strip()
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="AUTOCOMMIT",
            pool_size=4,
            max_overflow=12,
            pool_timeout=10,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        self._sender = secrets.token_hex(8)
        self._closed = threading.Event()

    def _connect(self, **changes: Any) -> psycopg.Connection[Any]:
        # Plans are not kept: one made while `runs` was empty would scan all of it ever after.
        return psycopg.connect(**(self._parameters | changes), autocommit=True, prepare_threshold=None)

    def begin_read(self, db: sa.Connection) -> None:
        db.exec_driver_sql("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def begin_write(self, db: sa.Connection, *, long_running: bool) -> Micros:
        idle_setting = (
            "application_name = 'jobyard, patient'"
            if long_running
            else f"idle_in_transaction_session_timeout = '{_FROZEN_AFTER}'"
        )
        begin = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '1s'; SET LOCAL {idle_setting}"
        )
        attempts = 0
        while True:
            db.exec_driver_sql(begin)
            try:
                now: Micros = db.exec_driver_sql(_TAKE_LOCK).scalar_one()
            except sa.exc.OperationalError as error:
                attempts += 1
                if not isinstance(error.orig, psycopg.errors.LockNotAvailable):
                    raise
                if attempts == _MAX_LOCK_ATTEMPTS and not long_running:
                    raise
                db.exec_driver_sql("ROLLBACK")
                db.exec_driver_sql(_END_FROZEN_HOLDER)
            else:
                return now

    def notify(self, db: sa.Connection, topics: Collection[Topic]) -> None:
        db.exec_driver_sql("SELECT pg_notify('jobyard', %s)", (" ".join([self._sender, *topics]),))

    def listen(self, pubsub: PubSub) -> None:
        threading.Thread(target=self._relay, args=(pubsub,), name="listener", daemon=True).start()

    def _relay(self, pubsub: PubSub) -> None:
        while not self._closed.is_set():
            with suppress(psycopg.Error), self._connect() as connection:
                connection.execute("LISTEN jobyard")
                pubsub.publish(set(Topic))  # earlier notices are lost
                while not self._closed.is_set():
                    for notice in connection.notifies(timeout=2):
                        sender, *words = notice.payload.split(" ")
                        if sender != self._sender:
                            pubsub.publish({topic for topic in Topic if topic in words})
            self._closed.wait(0.5)

    def is_open_to_local_code(self) -> bool:
        try:
            self._connect(password="not the password", passfile=os.devnull, sslcertmode="disable").close()
        except psycopg.OperationalError as error:
            if error.pgconn is None or not (error.pgconn.used_password or "certificate" in str(error)):
                raise
            return False
        return True

    def erase_old_data(self, *, rebuild: bool) -> None:
        """The server's files are left to its own vacuum."""

    def explain(self, error: BaseException) -> str:
        text = " ".join(str(error).partition("\n")[0].split())
        password = self._parameters.get("password")
        return text.replace(password, "***") if password else text

    def close(self) -> None:
        self._closed.set()
        self.engine.dispose()
