"""A worker that the host spawned. Its standard input carries signals, which not every system can send."""

import _thread
import os
import signal
import sys
import threading
from typing import NoReturn

from jobyard_runner.host_connection import read_handshake
from jobyard_runner.portable.meter import PortableMeter
from jobyard_runner.worker import Platform, WorkerLoop, prepare


def _relay_signals(pipe: int, main_thread: int) -> None:
    while number := os.read(pipe, 1):
        if sys.platform == "win32":
            _thread.interrupt_main(signal.Signals(number[0]))
        else:
            signal.pthread_kill(main_thread, number[0])
    os._exit(1)  # the host is gone


def main() -> NoReturn:
    # Not a threading.Thread: jobs see a process with one thread, as on Linux.
    _thread.start_new_thread(_relay_signals, (os.dup(0), threading.get_ident()))
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    journal = os.open(sys.argv[1], os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0))
    handshake = read_handshake(journal)
    prepare(handshake)
    WorkerLoop(handshake, journal, Platform(PortableMeter(), adopts_orphans=False)).serve()
