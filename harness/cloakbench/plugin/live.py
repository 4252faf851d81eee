"""Progress on the terminal while cells run. Workers cannot print, so they append to a file that is followed here."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import pytest


def append_line(file: Path, line: str) -> None:
    with suppress(OSError), file.open("ab") as stream:  # a full disk is reported by what needs it
        stream.write(f"{line}\n".encode())


class LiveOutput:
    def __init__(self, config: pytest.Config) -> None:
        reporter = config.pluginmanager.get_plugin("terminalreporter")
        self.enabled = reporter is not None and config.option.verbose >= 0
        if reporter is not None and self.enabled:
            reporter.ensure_newline()
            reporter.flush()
            reporter.showfspath = False
        # Its own descriptor, because pytest redirects the usual one while a cell runs in this process.
        self._terminal = os.fdopen(os.dup(1), "wb", buffering=0)
        config.add_cleanup(self._terminal.close)
        self._log: BinaryIO | None = None
        self._stopped, self._lock = threading.Event(), threading.Lock()

    def say(self, line: str) -> None:
        self._write(f"{line}\n".encode(errors="replace"))

    def follow(self, file: Path) -> None:
        file.touch()
        self._log = file.open("rb")
        threading.Thread(target=self._poll, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._write(b"")
        with self._lock:
            if self._log:
                self._log.close()
            self._log = None

    def _poll(self) -> None:
        while not self._stopped.wait(0.25):
            self._write(b"")

    def _write(self, text: bytes) -> None:
        """What the workers have said so far, and then `text`."""
        with self._lock:
            text = (self._log.read() if self._log else b"") + text
            if self.enabled and text:
                self._terminal.write(text)
