"""The search for NVIDIA's libraries in Python's wheels, and for a GPU in a build without CUDA.

The mock libraries have the real ones' names with a version that no machine has, and no run path.
"""

import os
import shutil
import subprocess
import unittest
from unittest import mock

from machine import MachineTest
from program import BIN

SITE = "lib/python3.12/site-packages"


class LibrariesTest(MachineTest):
    def setUp(self):
        super().setUp()
        for variable in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH"):
            self.environment.pop(variable, None)
        self.environment |= {"HOME": str(self.root / "home"), "PATH": str(self.root / "bin")}

    def library(self, path, code, needs=None):
        file = self.write(path)
        command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", f"-Wl,-soname,{file.name}", "-o", file]
        command += ["-x", "c++", "-", "-x", "none", *([needs] if needs else [])]
        subprocess.run(command, input=f'#include <dlfcn.h>\nextern "C" {{ {code} }}', text=True, check=True)
        return file

    def constant(self, path, value):
        return self.library(path, f"int value() {{ return {value}; }}")

    def loader(self, path, part):
        """A library whose function says whether it can open a part by name."""
        return self.library(path, f'int loads() {{ return dlopen("{part}", RTLD_NOW) != nullptr; }}')

    def probe(self, *arguments, status=0, **variables):
        with mock.patch.dict(self.environment, {name: str(value) for name, value in variables.items()}):
            out, err = self.run_program("conmatch-probe", *arguments, status=status)
        return out.split() if status == 0 else err

    def test_every_kind_of_python_installation(self):
        built = self.constant("built/libnccl.so.99", 7)
        prefix = self.root / "prefix"
        for site, variables in (
            (f"prefix/{SITE}", {"VIRTUAL_ENV": prefix}),
            (f"prefix/{SITE}", {"CONDA_PREFIX": prefix}),
            (f"prefix/{SITE}", {"PYTHONUSERBASE": prefix}),
            (f"prefix/.local/{SITE}", {"HOME": prefix}),
            ("prefix", {"PYTHONPATH": f"/nowhere:{prefix}"}),
            ("prefix/lib/python3/dist-packages", {"PATH": prefix / "bin"}),
            ("prefix/lib64/python3.9/site-packages", {"PATH": prefix / "bin"}),
            (f"prefix/versions/3.12.1/{SITE}", {"PATH": prefix / "shims"}),
        ):
            with self.subTest(site=site, **variables):
                self.write("prefix/bin/python3")
                self.write("prefix/shims/python3")
                shutil.copy(built, self.write(f"{site}/nvidia/nccl/lib/libnccl.so.99"))
                self.assertEqual(self.probe("libnccl.so.99", "value", **variables), ["7"])
                shutil.rmtree(prefix)

    def test_the_loader_comes_first_and_then_the_active_environment(self):
        system = self.constant("system/libnccl.so.99", 1).parent
        self.constant(f"venv/{SITE}/nvidia/nccl/lib/libnccl.so.99", 2)
        self.constant(f"home/.local/{SITE}/nvidia/nccl/lib/libnccl.so.99", 3)
        venv = self.root / "venv"
        self.assertEqual(self.probe("libnccl.so.99", "value", VIRTUAL_ENV=venv, LD_LIBRARY_PATH=system), ["1"])
        self.assertEqual(self.probe("libnccl.so.99", "value", VIRTUAL_ENV=venv), ["2"])
        self.write(f"venv/{SITE}/nvidia/nccl/lib/libnccl.so.99", "a damaged download")
        self.assertEqual(self.probe("libnccl.so.99", "value", VIRTUAL_ENV=venv), ["3"])

    def test_an_installation_by_pip_prefers_the_wheels_beside_it(self):
        system = self.constant("system/libnccl.so.99", 1).parent
        self.constant("site/nvidia/nccl/lib/libnccl.so.99", 2)
        self.write("site/conmatch/__init__.py")
        program = self.write("site/conmatch/bin/probe")
        shutil.copy(BIN / "conmatch-probe", program)
        self.environment["LD_LIBRARY_PATH"] = str(system)
        self.assertEqual(self.run_program(program, "libnccl.so.99", "value")[0].split(), ["2"])

    def test_cudnns_parts_come_from_the_folder_of_its_shell(self):
        system = self.constant("system/libcudnn_graph.so.99", 1).parent
        self.constant("site/nvidia/cudnn/lib/libcudnn.so.99", 2)
        self.constant("site/nvidia/cudnn/lib/libcudnn_graph.so.99", 2)
        calls = ("libcudnn.so.99", "value", "libcudnn_graph.so.99", "value")
        self.assertEqual(self.probe(*calls, PYTHONPATH=self.root / "site", LD_LIBRARY_PATH=system), ["2", "2"])

    def test_libraries_find_their_own_parts(self):
        wheels = f"home/.local/{SITE}/nvidia"
        part = self.constant(f"{wheels}/cu99/lib/libcublasLt.so.99", 5)
        self.library(f"{wheels}/cu99/lib/libcublas.so.99", "int value(); int calls() { return value(); }", part)
        self.constant(f"{wheels}/cudnn/lib/libcudnn_engines_precompiled.so.99", 0)
        self.loader(f"{wheels}/cudnn/lib/libcudnn_cnn.so.99", "libcudnn_engines_precompiled.so.99")
        self.constant(f"{wheels}/cuda_nvrtc/lib/libnvrtc-builtins.so.99.4", 0)
        self.loader(f"{wheels}/cuda_nvrtc/lib/libnvrtc.so.99", "libnvrtc-builtins.so.99.4")
        calls = ("libcublas.so.99", "calls", "libcudnn_cnn.so.99", "loads", "libnvrtc.so.99", "loads")
        self.assertEqual(self.probe(*calls), ["5", "1", "1"])

    def test_what_is_missing_is_named_with_a_remedy(self):
        self.constant("here/nvidia/nccl/lib/libnccl.so.99", 1)
        err = self.probe("libnccl.so.99", "value", status=1, PYTHONPATH="root/here")  # A relative path is not used.
        self.assertRegex(err, r"^cannot load libnccl.so.99 \(.*No such file.*\); run pip install nvidia-nccl-cu.*\n$")
        err = self.probe("libnccl.so.99", "newer", status=1, PYTHONPATH=self.root / "here")
        self.assertRegex(err, r"^libnccl.so.99 is too old to have newer; update it.*\n$")

    def test_a_build_without_cuda_knows_whether_there_is_a_gpu(self):
        def with_driver(status):
            driver = self.library("driver/libcuda.so.1", f"int cuInit(unsigned) {{ return {status}; }}")
            return self.probe(status=1, LD_LIBRARY_PATH=driver.parent)

        present = "^no usable GPU: this program was built without CUDA .*; install CUDA toolkit"
        self.assertRegex(with_driver(0), present)
        self.assertRegex(with_driver(100), "^absent: ")
        self.add_gpu()
        self.assertRegex(with_driver(100), present)
        self.assertRegex(self.probe(status=1, CUDA_VISIBLE_DEVICES="-1"), "^absent: .*hides them all")


if __name__ == "__main__":
    unittest.main()
