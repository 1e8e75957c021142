"""The Python package shares its process: with signals, threads, forks and a terminal. The example runs."""

import os
import pty
import re
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from package import conmatch
from program import ProgramTest

ROOT = Path(__file__).resolve().parents[2]
START = """
import os, signal, sys, threading, time
import numpy as np
import conmatch
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
images = np.random.default_rng(0).integers(0, 256, (64, 12, 12, 3), np.uint8)
labels = np.arange(64) % 3 - 1
def classifier(**more):
    return conmatch.Classifier(**dict(model="wrn-10-1", batch=4, mu=1, steps=10**6, log_every=1, threads=2) | more)
"""


class PythonProcessTest(ProgramTest):
    def python(self, *arguments, **options):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        process = subprocess.Popen([sys.executable, *arguments], cwd=self.folder, env=self.environment, **streams)
        self.addCleanup(process.kill)
        return process

    def output_of(self, process):
        out, err = process.communicate(timeout=600)
        self.assertEqual(process.returncode, 0, err)
        return out.decode()

    def script(self, code, **options):
        return self.python("-c", START + code, **options)

    def test_ctrl_c_saves_the_run_and_keeps_the_model(self):
        process = self.script("""
model = classifier(out="run")
try:
    model.fit(images, labels)
except KeyboardInterrupt:
    print(len(model.predict(images)))
model.set_params(callback=lambda row: print(row["step"]) or True).fit(images, labels)
""")
        self.wait_for_step(process, "run", 5)
        process.send_signal(signal.SIGINT)
        predicted, resumed, *_ = map(int, self.output_of(process).split())
        self.assertEqual(predicted, 64)
        self.assertGreater(resumed, 5)

    def test_ctrl_c_ends_a_prediction_that_would_take_hours(self):
        process = self.script("""
model = classifier(steps=1, model="wrn-28-2", size=128).fit(images, labels)
before = model.predict_proba(images[:2])
many = np.repeat(images[:1], 300_000, axis=0)
threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    model.predict(many)
except KeyboardInterrupt:
    print(np.array_equal(model.predict_proba(images[:2]), before))
""")
        self.assertEqual(self.output_of(process), "True\n")

    def test_other_threads_run_and_a_daemon_thread_saves_at_exit(self):
        process = self.script("""
threading.Thread(target=classifier(out="run").fit, args=(images, labels), daemon=True).start()
while not os.path.exists("run/split.csv"):
    time.sleep(0.01)
""")
        self.output_of(process)
        self.assertTrue((self.folder / "run/checkpoint.safetensors").exists())

    def test_a_daemon_thread_that_keeps_predicting_ends_quietly(self):
        process = self.script("""
model = classifier(steps=1, verbose=False).fit(images, labels)
def serve():
    while True:
        model.predict(images)
threading.Thread(target=serve, daemon=True).start()
time.sleep(0.3)
""")
        self.assertEqual((process.communicate(), process.returncode), ((b"", b""), 0))

    def test_threads_and_forked_children_share_a_model(self):
        process = self.script("""
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
model = classifier(steps=3).fit(images, labels)
expected = model.predict_proba(images)
def agrees(_):
    fitted = classifier(steps=3, threads=3).fit(images, labels)
    return all(np.array_equal(each.predict_proba(images), expected) for each in (model, fitted))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(agrees, range(2)))
with ThreadPoolExecutor(3) as pool:
    print(list(pool.map(agrees, range(3))))
""")
        self.assertEqual(self.output_of(process), "[True, True]\n[True, True, True]\n")

    def test_a_terminal_gets_a_bar_and_a_quiet_classifier_prints_nothing(self):
        ours, theirs = pty.openpty()
        self.output_of(self.script("classifier(steps=4).fit(images, labels)", stderr=theirs))
        shown = os.read(ours, 1 << 16).decode()
        self.assertIn("conmatch-p on wrn-10-1", shown)
        self.assertRegex(shown, r"\r\[=+ *\] \d/4")
        quiet = self.script("classifier(steps=4, verbose=False).fit(images, labels)")
        self.assertEqual(quiet.communicate(), (b"", b""))

    def test_the_programs_are_inside_the_package(self):
        for function in ("conmatch", "bench"):
            process = self.python("-c", f"from conmatch._programs import {function}; {function}()", "--version")
            self.assertEqual(self.output_of(process), f"{conmatch.__version__}\n")

    def test_the_example(self):
        out = self.output_of(self.python(ROOT / "docs/example/digits.py"))
        scores = [float(score) for score in re.findall(r": ([\d.]+)%", out)]
        self.assertEqual(len(scores), 2)
        self.assertGreater(min(scores), 80)


if __name__ == "__main__":
    unittest.main()
