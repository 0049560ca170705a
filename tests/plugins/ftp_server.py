"""A real FTP or FTPS server on loopback, that can behave like an old or strict one."""

import ssl
import threading
from contextlib import contextmanager

from OpenSSL import SSL
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler, TLS_DTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from tests.plugins.servers import PASSWORD


class _ResumedOnly(TLS_DTPHandler):
    def handle_ssl_established(self):
        if not SSL._lib.SSL_session_reused(self.socket._ssl):
            self.cmd_channel.respond("522 TLS session reuse required")
            self.close()


def _tls_context(certificate, version):
    context = SSL.Context(SSL.TLS_SERVER_METHOD)
    context.set_max_proto_version(version)
    context.set_session_id(b"ftps")
    certificate.configure_cert(context)
    return context


@contextmanager
def ftp_server(root, *, certificate=None, tls=ssl.TLSVersion.TLSv1_3, without=(), **overrides):
    """Yields its URL. With a certificate, it demands TLS and session reuse. `overrides` go on the handler."""
    root.mkdir(exist_ok=True)
    users = DummyAuthorizer()
    users.add_user("tester", PASSWORD, str(root), perm="elradfmwMT")
    base = TLS_FTPHandler if certificate else FTPHandler
    commands = {name: command for name, command in base.proto_cmds.items() if name not in without}
    attributes = {"authorizer": users, "proto_cmds": commands, "auth_failed_timeout": 0, **overrides}
    if certificate:
        attributes |= {"tls_control_required": True, "tls_data_required": True, "dtp_handler": _ResumedOnly}
        attributes["ssl_context"] = _tls_context(certificate, tls)
    server = FTPServer(("127.0.0.1", 0), type("Handler", (base,), attributes), ioloop=IOLoop())
    closing = threading.Event()

    def serve():
        while not closing.is_set():
            server.ioloop.loop(timeout=0.01, blocking=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"ftp{'s' if certificate else ''}://tester@127.0.0.1:{server.address[1]}"
    finally:
        closing.set()
        thread.join(60)
