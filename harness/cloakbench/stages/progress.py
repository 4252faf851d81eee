"""Telling the user that a long stage is alive."""

import time
from collections.abc import Callable
from dataclasses import dataclass

QUIET_SECONDS = 20


@dataclass
class Progress:
    write: Callable[[str], None]
    topic: str = ""  # what is being worked on

    def say(self, text: str) -> None:
        self.write(f"{self.topic}: {text}" if self.topic else text)

    def counter(self, stage: str) -> Callable[[int, int], None]:
        """A callback for the steps of a loop, which speaks up only when the loop is slow."""
        last = time.monotonic()

        def count(done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last >= QUIET_SECONDS:
                last = time.monotonic()
                self.say(f"{stage} {done}/{total}")

        return count
