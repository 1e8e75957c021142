"""Makes the Python package importable: the one that pip has installed, or else the build's."""

import importlib.util
import os
import subprocess
import sys
import tempfile

from program import BIN

if importlib.util.find_spec("conmatch") is None:
    site = tempfile.TemporaryDirectory()
    install = ["--install", BIN.parent, "--component", "python", "--prefix", site.name]
    subprocess.run([os.environ.get("CONMATCH_CMAKE", "cmake"), *install], check=True, capture_output=True)
    sys.path.insert(0, site.name)
    os.environ["PYTHONPATH"] = site.name

conmatch = importlib.import_module("conmatch")
