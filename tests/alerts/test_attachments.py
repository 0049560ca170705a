import asyncio

import pytest

from jobyard.alerts.delivery import attachments, sender, transport
from jobyard.store.file_store import FileStore
from tests.support.receivers import MailServer


class RefusesFiles(MailServer):
    async def handle_DATA(self, server, session, envelope):
        if b"multipart/mixed" in envelope.content:
            return "552 message too large"
        return await super().handle_DATA(server, session, envelope)


class HangsOnFiles(MailServer):
    async def handle_DATA(self, server, session, envelope):
        if b"multipart/mixed" in envelope.content:
            await asyncio.Event().wait()
        return await super().handle_DATA(server, session, envelope)


@pytest.fixture(autouse=True)
def long_timeout(monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT", 60)


def mail_of_run(harness, files, server=MailServer, *, is_pruned=False, attach=True):
    with server() as mail:
        harness.notifiers(
            ops={"kind": "email", "smtp": mail.address, "to": "a@example.com", "attach": attach}
        )
        harness.job()
        run = harness.begin()
        for number, (name, content) in enumerate(files.items()):
            FileStore(harness.store).write_chunk(run.id, number, name, 0, content, True)
        harness.end(run, "critical", message="no rows")
        if is_pruned:
            with harness.store.write() as tx:
                tx.history.delete([run.id])
        harness.start()
        [message] = mail.wait()
    body = message.get_body().get_content()
    assert "no rows" in body
    return body, list(message.iter_attachments())


def test_a_mail_carries_the_files_with_their_names_and_types(harness):
    files = {
        "Übersicht 表.csv": ("text/csv", "é\n1\r\n".encode()),
        "a.pdf": ("application/pdf", b"%PDF\0\xff"),
        "a.csv.gz": ("application/gzip", b"\x1f\x8b"),
        "a.eml": ("application/octet-stream", b"To: x"),
        'no "type"; empty': ("application/octet-stream", b""),
    }
    _, parts = mail_of_run(harness, {name: content for name, (_, content) in files.items()})
    assert {p.get_filename(): (p.get_content_type(), p.get_payload(decode=True)) for p in parts} == files
    assert parts[0].get_content_charset() == "utf-8"


def test_a_name_cannot_add_a_header(sqlite_harness):
    _, [part] = mail_of_run(sqlite_harness, {"=?utf-8?q?x=0D=0ABcc:_spy@example.com?=": b"x"})
    assert part["Bcc"] is None and "\n" not in part.get_filename()


def test_files_are_sent_only_if_asked_for(sqlite_harness):
    body, parts = mail_of_run(sqlite_harness, {"a": b"x"}, attach=False)
    assert not parts and "attached" not in body


@pytest.mark.parametrize(
    ("size", "options", "reason"),
    [
        (6, {}, "not attached: they are 12B, and a mail takes 10B"),
        (1, {"server": RefusesFiles}, "not attached: 127.0.0.1 answered 552 message too large"),
        (1, {"is_pruned": True}, "the run was deleted from the history"),
    ],
)
def test_a_mail_goes_without_files_that_it_cannot_carry_and_says_so(
    sqlite_harness, monkeypatch, size, options, reason
):
    monkeypatch.setattr(attachments, "MAX_SIZE", 10)
    body, parts = mail_of_run(sqlite_harness, dict.fromkeys("ab", b"x" * size), **options)
    assert not parts and reason in body


def test_files_that_take_too_long_do_not_hold_up_the_alert(sqlite_harness, monkeypatch):
    monkeypatch.setattr(sender, "_TIMEOUT_FACTOR_FOR_FILES", 0.01)
    body, parts = mail_of_run(sqlite_harness, {"a": b"x"}, HangsOnFiles)
    assert not parts and "not attached: no complete answer" in body
