#!/usr/bin/env python3
"""Runs clang-tidy on every source file of a build.

clang-tidy cannot read nvcc's dialect, so CUDA files are checked as the emulator's build compiles them.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-22"  # earlier ones also search the system's headers, and take twice as long
COMPILER = "clang++-22"
# Parsing these takes a third of the time, so it is done once.
COMMON_HEADERS = "algorithm array chrono cmath filesystem functional map memory optional set span sstream string vector"
# These are GCC's own, or would differ from the precompiled header's.
DROPPED_FLAGS = ("-fsanitize", "-Werror", "-O", "-fPI", "-fno-semantic", "-fvisibility", "-fno-stack-protector")


def host_commands(build: Path) -> dict[str, list[str]]:
    """The compiler's flags for each file, less those that clang-tidy cannot take."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiler, *flags = shlex.split(entry["command"])
        if not compiler.endswith("nvcc"):
            kept = [flag for flag in flags[: flags.index("-o")] if not flag.startswith(DROPPED_FLAGS)]
            commands[entry["file"]] = kept
    return commands


def is_clean(file: str, flags: list[str]) -> bool:
    command = [TIDY, "--quiet", "--experimental-custom-checks", file, "--", "-xc++", *flags]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    build = Path(sys.argv[1])
    commands = host_commands(build)
    header, precompiled = build / "tidy.h", build / "tidy.pch"
    header.write_text("".join(f"#include <{name}>\n" for name in COMMON_HEADERS.split()))
    dialect = ["-std=c++20", "-fopenmp", "-fno-math-errno"]
    subprocess.run(
        [COMPILER, *dialect, "-fpch-instantiate-templates", "-xc++-header", header, "-o", precompiled], check=True
    )
    for flags in commands.values():
        flags += [*dialect, "-include-pch", str(precompiled)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(is_clean, commands, commands.values()))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
