"""pip puts these two on PATH. Each becomes the program of its name, which lies inside the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from conmatch import _engine


def become(name: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    program = Path(_engine.__file__).parent / "bin" / name
    os.execv(program, [str(program), *sys.argv[1:]])


def conmatch() -> NoReturn:
    become("conmatch")


def bench() -> NoReturn:
    become("conmatch-bench")
