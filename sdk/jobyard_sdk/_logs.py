import logging


class _JobLogger(logging.Logger):
    """`ctx.log`. `dictConfig` disables every logger that it finds, and this one has to go on working."""

    default_level = logging.INFO
    disabled = property(lambda self: False, lambda self, value: None)


def job_logger(job: str) -> logging.Logger:
    logger = logging.getLogger(f"job.{job}")
    if type(logger) is not _JobLogger:
        logger.__class__ = _JobLogger
        logger.level = logging.INFO  # setLevel would visit the logger of every other job
        logger._cache.clear()  # type: ignore[attr-defined]
    return logger


class _UnlessPrinted(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes a record unless one of the job's own handlers has put it on the console already."""

    def filter(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            for handler in logger.handlers:
                if handler is not self and record.levelno >= handler.level and self._prints(handler):
                    return False
            logger = logger.parent
        return True

    def _prints(self, handler: logging.Handler) -> bool:
        stream = getattr(handler, "stream", None) or getattr(getattr(handler, "console", None), "file", None)
        return stream is self.stream or getattr(stream, "name", None) in ("<stdout>", "<stderr>", 1, 2)


def catch_logging(stream: object) -> None:
    """Sends each record to `stream` exactly once, however the job configures logging.

    The handler sits above the root logger, where `basicConfig` neither sees nor removes it.
    """
    handler = _UnlessPrinted(stream)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    above_root = logging.Logger("jobyard")
    above_root.addHandler(handler)
    logging.root.parent = above_root
    logging.root.setLevel(logging.INFO)
