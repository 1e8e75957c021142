"""Runs the built programs as a user would. CONMATCH_BIN names their folder."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

BIN = Path(os.environ.get("CONMATCH_BIN", Path(__file__).resolve().parent.parent / "build/bin"))


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.environment = {
            **os.environ,
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "OMP_WAIT_POLICY": "passive",  # other tests share the cores
            "CUDA_VISIBLE_DEVICES": "",
        }

    def start(self, program, *arguments):
        command = [BIN / program, *map(str, arguments)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=pipe, stderr=pipe, text=True)

    def run_program(self, program, *arguments, status=0):
        process = self.start(program, *arguments)
        out, err = process.communicate()
        self.assertEqual(process.returncode, status, err)
        return out, err

    def textures(self, name, train, test, side, channels=3):
        self.run_program("conmatch-textures", name, train, test, side, channels)
        return self.folder / name

    def metrics(self, run):
        return [json.loads(line) for line in (self.folder / run / "metrics.jsonl").read_text().splitlines()]

    def results(self, run):
        names = ("model.safetensors", "checkpoint.safetensors", "metrics.jsonl", "split.csv")
        return {name: (self.folder / run / name).read_bytes() for name in names}

    def assert_same_results(self, first, second):
        ours, theirs = self.results(first), self.results(second)
        self.assertEqual([name for name in ours if ours[name] != theirs[name]], [])
