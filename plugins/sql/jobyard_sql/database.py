"""What the SQL jobs share: settings, connecting, cancelling, and explaining errors."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, StatementError

from jobyard_sdk import BaseJob, Context, Result
from jobyard_sdk.units import Duration

_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "mssql": "mssql+pymssql",
    "sqlite": "sqlite+pysqlite",
}
_MYSQL_CANCEL_ADVICE = (
    "; the procedure runs as its definer, so make it SQL SECURITY INVOKER or let this user kill connections"
)


class Code(IntEnum):
    UNREACHABLE = 1
    STATEMENT = 2
    SETUP = 3
    NO_VALUE = 4
    THRESHOLD = 5
    NOT_REPLICATING = 6
    LAG = 7
    ARCHIVE_FAILING = 8
    ARCHIVE_LAG = 9
    RESTORE_LAG = 10


class Trouble(Exception):
    def __init__(self, message: str, code: Code) -> None:
        super().__init__(message)
        self.code = code


def parse_url(text: str, password: str = "") -> URL:
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise ValueError('write it like "postgresql://user@host:5432/database"') from None
    if "@" in (url.host or ""):
        raise ValueError('a password that holds "@" goes in the setting "password", or is written with %40')
    kind, _, driver = url.drivername.lower().partition("+")
    if kind not in _DRIVERS or driver not in ("", _DRIVERS[kind].partition("+")[2]):
        raise ValueError("it must start with postgresql://, mysql://, mssql:// or sqlite://")
    return url.set(drivername=_DRIVERS[kind], password=password or None)


def _checked_url(text: str) -> str:
    parse_url(text)
    return text


DatabaseUrl = Annotated[str, AfterValidator(_checked_url)]


class DatabaseSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    url: DatabaseUrl = Field(description="postgresql://user@host/database, mysql://, mssql:// or sqlite:///")
    password: SecretStr = Field(SecretStr(""), description="The password, kept apart from the URL")
    connect_timeout: Duration = Field(Duration("15s"), description="How long connecting may take")

    @property
    def address(self) -> URL:
        return parse_url(self.url, self.password.get_secret_value())

    @property
    def kind(self) -> str:
        return self.address.get_backend_name()


class DatabaseJob(BaseJob):
    def run(self, ctx: Context) -> Result:
        try:
            with connect(ctx, ctx.settings.address) as connection:
                return self.use(connection, ctx)
        except Trouble as trouble:
            first_line, _, rest = str(trouble).strip().partition("\n")
            return Result.critical(first_line[:1000], detail=rest[:8000], code=trouble.code)

    def use(self, connection: Connection, ctx: Context) -> Result:
        raise NotImplementedError


@contextmanager
def connect(ctx: Context, url: URL) -> Iterator[Connection]:
    """Nothing is committed unless the caller does it. When the run is cancelled, so is the statement."""
    engine = _engine(url, ctx.settings.connect_timeout)
    errors = (StatementError, engine.dialect.loaded_dbapi.Error)
    with ExitStack() as stack:
        try:
            connection = stack.enter_context(engine.connect())
        except (*errors, TypeError) as error:  # TypeError: an option in the URL that the driver lacks
            place = "/".join(filter(None, [url.host, url.database]))
            raise Trouble(f"cannot connect to {place}: {_reason(error, url)}", Code.UNREACHABLE) from None
        try:
            with _cancelled_with(ctx, connection):
                yield connection
        except errors as error:
            with suppress(*errors):
                connection.invalidate()
            raise Trouble(_reason(error, url), Code.STATEMENT) from None


def rows(connection: Connection, statement: str) -> list[Any]:
    return list(connection.exec_driver_sql(statement, execution_options={"no_parameters": True}))


def _engine(url: URL, patience: Duration) -> Engine:
    kind = url.get_backend_name()
    if kind == "sqlite" and url.database and url.database != ":memory:" and "uri" not in url.query:
        path = Path(url.database).expanduser()
        if not path.is_file():  # connecting would make an empty one
            raise Trouble(f"there is no database at {path.absolute()}", Code.UNREACHABLE)
        url = url.set(database=str(path))
    option = {"sqlite": "timeout", "mssql": "login_timeout"}.get(kind, "connect_timeout")
    arguments: dict[str, Any] = {option: max(round(patience.seconds), 1)}
    if kind == "mysql" and url.password:
        arguments["password"] = url.password.encode()  # the driver would encode text as Latin-1
    return create_engine(url, poolclass=NullPool, connect_args=arguments, hide_parameters=True)


def _reason(error: BaseException, url: URL) -> str:
    cause = error.orig if isinstance(error, StatementError) and error.orig else error
    words = cause.args[0] if cause.args and isinstance(cause.args[0], tuple) else cause.args
    text = " ".join(word.decode(errors="replace") if isinstance(word, bytes) else str(word) for word in words)
    return text.replace(url.password, "***") if url.password and len(url.password) > 3 else text


@contextmanager
def _cancelled_with(ctx: Context, connection: Connection) -> Iterator[None]:
    driver = connection.connection.driver_connection
    ended = threading.Event()

    def watch() -> None:
        # Again and again: a request that comes between two statements cancels nothing.
        while not ended.wait(0.2):
            if ctx.cancelled:
                try:
                    _cancel(connection.engine, driver)
                except (DBAPIError, connection.dialect.loaded_dbapi.Error) as error:
                    reason = _reason(error, connection.engine.url)
                    advice = _MYSQL_CANCEL_ADVICE if reason.startswith("1095 ") else ""
                    ctx.log.error("the statement may still be running on the server: %s%s", reason, advice)
                    ended.wait(2)

    if connection.dialect.name == "postgresql":
        _end_statement_when_client_dies(connection)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _cancel(engine: Engine, driver: Any) -> None:
    """SQL Server is not asked: it ends a batch when the connection closes, as it does with the worker."""
    if engine.name == "postgresql":
        driver.cancel_safe(timeout=2)
    elif engine.name == "sqlite":
        driver.interrupt()
    elif engine.name == "mysql":
        with engine.connect() as other:
            other.exec_driver_sql(f"KILL {int(driver.thread_id())}")


def _end_statement_when_client_dies(connection: Connection) -> None:
    """For a worker that is killed outright. Servers before version 14, or on Windows, cannot do it."""
    with suppress(DBAPIError), connection.begin():
        connection.exec_driver_sql("SET client_connection_check_interval = '1s'")
