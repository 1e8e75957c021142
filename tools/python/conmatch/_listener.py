"""Shows what the engine says during one call, and passes its reports to the user's callback."""

import atexit
import os
import shutil
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Callback = Callable[[dict[str, Any]], object]

BAR_WIDTH = 20
SECONDS_BETWEEN_LINES = 10

_exiting = threading.Event()
_active: set["Listener"] = set()


@dataclass(eq=False)
class Listener:
    """The engine calls it on the thread that called the engine. Use it as a context manager."""

    threads: int = 0  # 0 stands for all.
    verbose: bool = True
    callback: Callback | None = None
    has_model: bool = False  # Training sets this once the model is written, even if it is then interrupted.
    ended: threading.Event = field(default_factory=threading.Event)
    _drawn: int = 0
    _last_line: float = field(default_factory=time.monotonic)

    def __enter__(self) -> "Listener":
        _active.add(self)
        if must_exit():
            self.__exit__()
            raise SystemExit
        return self

    def __exit__(self, *exception: object) -> None:
        _active.discard(self)
        self.ended.set()
        self._draw("")

    def poll(self) -> None:
        if must_exit():
            raise SystemExit

    def report(self, row: dict[str, Any]) -> bool:
        """Tells whether the callback asks to stop. A value that is merely truthy does not."""
        answer = None if self.callback is None else np.asarray(self.callback(row), dtype=object)
        return answer is not None and answer.ndim == 0 and answer.item() is True

    def show(self, kind: str, text: str, done: float) -> None:
        if kind == "warning":
            self._draw("")
            warnings.warn(text, stacklevel=frames_in_package())
        elif not self.verbose or sys.stderr is None:
            return
        elif kind != "progress":
            self._print(f"note: {text}" if kind == "note" else text)
        elif can_redraw():
            self._draw(f"[{'=' * int(BAR_WIDTH * done):<{BAR_WIDTH}}] {text}" if done < 1 else "")
        elif done < 1 and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._print(text)

    def _print(self, line: str) -> None:
        self._draw("")
        self._last_line = time.monotonic()
        print(line, file=sys.stderr, flush=True)

    def _draw(self, bar: str) -> None:
        """A notebook has no code that erases a line, so spaces cover the bar before."""
        if not bar and not self._drawn:
            return
        if sys.stderr.isatty():
            bar = bar[: shutil.get_terminal_size().columns - 1]
        print(f"\r{bar:<{self._drawn}}", end="" if bar else "\r", file=sys.stderr, flush=True)
        self._drawn = len(bar)


def must_exit() -> bool:
    return _exiting.is_set() and threading.current_thread().daemon


def can_redraw() -> bool:
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


def frames_in_package() -> int:
    """Returns the stack level at which a warning points to the user's own line."""
    level = 1
    while sys._getframe(level).f_globals.get("__package__") == __package__ and sys._getframe(level).f_back:
        level += 1
    return level


@atexit.register
def _end_daemon_threads() -> None:
    """Python would kill such a thread inside the engine, and that aborts the process."""
    _exiting.set()
    for listener in list(_active):
        listener.ended.wait()


os.register_at_fork(after_in_child=_active.clear)
