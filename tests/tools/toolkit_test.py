"""How the build chooses nvcc, and what it says of a GPU that it will not use. nvcc and nvidia-smi are mocks."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from machine import MachineTest

TOOLS = Path(__file__).resolve().parents[2] / "tools"
CMAKE = os.environ.get("CONMATCH_CMAKE") or shutil.which("cmake")
PROGRAMS = ("bash", "dirname", "make", "ninja", "nproc", "uname")

# A mock nvcc cannot pass enable_language, so the choice is tested by the steps around it.
CHOICE = f"""
include({TOOLS}/cmake/gpu.cmake)
include({TOOLS}/cmake/nvcc.cmake)
set(conmatch_default_architectures 75 80 90 100 120)
set(CONMATCH_CARDS "${{conmatch_default_architectures}}" CACHE STRING "")
conmatch_detect_gpus()
conmatch_choose_nvcc()
conmatch_architecture_flags(flags)
conmatch_nvcc_version(${{CMAKE_CUDA_COMPILER}} version)
conmatch_check_gpus(${{version}} "${{CONMATCH_CARDS}}")
message(WARNING "chose ${{version}} with [${{CMAKE_CUDA_HOST_COMPILER}}] ${{flags}}.")
"""
WHOLE = f"""
option(CONMATCH_CUDA "" ON)
include({TOOLS}/cmake/cuda.cmake)
"""


class ToolkitTest(MachineTest):
    def setUp(self):
        super().setUp()
        self.environment = {"CONMATCH_SYSTEM_ROOT": str(self.root), "PATH": str(self.root / "bin")}
        (self.root / "bin").mkdir()
        (self.root / "bin/cmake").symlink_to(CMAKE)
        for program in filter(None, map(shutil.which, PROGRAMS)):
            (self.root / "bin" / Path(program).name).symlink_to(program)
        if not shutil.which("make"):
            self.environment["CMAKE_GENERATOR"] = "Ninja"
        self.write("project/tools/packages.sh", "install_build_packages() { :; }\n")
        shutil.copy(TOOLS / "build", self.root / "project/tools")

    def script(self, path, body):
        file = self.write(path, f"#!/bin/sh\n{body}\n")
        file.chmod(0o755)
        return file

    def nvcc(self, folder, version, accepts="*"):
        codes = "sm_70 sm_75 sm_80 sm_90" + (" sm_100 sm_120" if version >= "12.8" else "")
        return self.script(
            f"{folder}/nvcc",
            f"""case $1 in
              --version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
              --list-gpu-code) echo {codes} ;;
              {accepts}) ;;
              *) echo "#error -- unsupported GNU version! gcc versions later than 11 are not supported!"; exit 1 ;;
            esac""",
        )

    def driver(self, cuda, capability):
        self.script("bin/nvidia-smi", f'[ $# = 0 ] && echo "| CUDA Version: {cuda} |" || echo {capability}')

    def build(self, body, flags="", status=0):
        """Runs tools/build in a new build folder, and returns the output and the warnings at its end."""
        shutil.rmtree(self.root / "project/build", ignore_errors=True)
        self.write("project/CMakeLists.txt", f"cmake_minimum_required(VERSION 3.25)\nproject(mock NONE)\n{body}")
        environment = self.environment | {"CMAKE_FLAGS": flags}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([self.root / "project/tools/build"], env=environment, **pipes)
        self.assertEqual(done.returncode, status, done.stdout)
        output, _, warnings = done.stdout.partition("=" * 80)
        return " ".join(output.split()), warnings

    def test_without_a_gpu_a_cpu_build_says_nothing(self):
        output, warnings = self.build(WHOLE)
        self.assertNotIn("conmatch", output.replace(str(self.root), ""))
        self.assertEqual(warnings, "")

    def test_with_a_gpu_a_cpu_build_ends_in_a_warning(self):
        self.add_gpu()
        self.assertRegex(self.build(WHOLE)[1], "WARNING: .*will not be used: there is no nvcc.*; install CUDA")
        self.assertRegex(self.build(WHOLE, "-DCONMATCH_CUDA=OFF")[1], "CONMATCH_CUDA is off; configure with")
        self.nvcc("bin", "11.5")
        self.assertRegex(self.build(WHOLE)[1], r"nvcc is version 11\.5, which has no C\+\+20; install CUDA")

    def test_an_old_nvcc_on_the_path_does_not_win(self):
        self.nvcc("bin", "11.5")
        self.nvcc("usr/local/cuda-12.4/bin", "12.4")
        self.nvcc("usr/local/cuda-12.1/bin", "12.1")
        self.assertIn("chose 12.4 ", self.build(CHOICE)[0])
        self.nvcc("bin", "12.0")
        self.assertIn("chose 12.0 ", self.build(CHOICE)[0])

    def test_a_named_nvcc_is_never_replaced(self):
        self.nvcc("bin", "13.0")
        self.environment["CUDACXX"] = str(self.nvcc("old", "11.5"))
        self.assertIn("is version 11.5", self.build(CHOICE, status=1)[0])
        self.assertIn("chose 12.4 ", self.build(CHOICE, f"-DCMAKE_CUDA_COMPILER={self.nvcc('new', '12.4')}")[0])

    def test_an_nvcc_that_the_driver_supports_is_preferred(self):
        self.driver("12.2", "9.0")
        self.nvcc("bin", "13.0")
        self.assertRegex(self.build(CHOICE)[1], r"driver supports CUDA 12\.2, and nvcc is 13\.0; update the driver")
        self.nvcc("usr/local/cuda-12.4/bin", "12.4")
        output, warnings = self.build(CHOICE)
        self.assertIn("chose 12.4 ", output)
        self.assertEqual(warnings, "")

    def test_a_host_compiler_that_nvcc_accepts_is_found(self):
        self.nvcc("bin", "12.0", accepts="-ccbin=never")
        self.assertRegex(self.build(WHOLE)[1], r"accepts no g\+\+ later than 11; install g\+\+-11")
        older = self.script("bin/g++-11", "")
        self.nvcc("bin", "12.0", accepts=f"-ccbin={older}")
        self.assertIn(f"with [{older}]", self.build(CHOICE)[0])

    def test_architectures(self):
        turing = " -gencode=arch=compute_75,code=sm_75."
        self.nvcc("bin", "12.8")
        self.assertIn("-code=sm_80,sm_90,sm_100,sm_120,compute_80" + turing, self.build(CHOICE)[0])
        self.nvcc("bin", "12.4")
        self.assertIn("-code=sm_80,sm_90,compute_80" + turing, self.build(CHOICE)[0])
        self.assertIn("-arch=compute_80 -code=sm_90,compute_80.", self.build(CHOICE, "-DCONMATCH_CARDS=90")[0])
        self.assertIn("-arch=compute_80 -code=compute_80" + turing, self.build(CHOICE, "-DCONMATCH_CARDS=75")[0])
        for bad in ("70", "120", "8.6"):
            self.assertIn("choices are 75 80 90", self.build(CHOICE, f"-DCONMATCH_CARDS={bad}", status=1)[0])

    def test_a_gpu_that_the_build_cannot_use(self):
        self.nvcc("bin", "13.0")
        self.add_gpu()
        self.assertRegex(self.build(CHOICE)[1], "no working driver; install NVIDIA's driver")
        self.driver("13.0", "6.1")
        self.assertRegex(self.build(CHOICE)[1], "sm_61 is too old; use one of compute capability 7.5")
        self.driver("13.0", "7.5")
        self.assertRegex(self.build(CHOICE, "-DCONMATCH_CARDS=90")[1], "no code for sm_75; add 75 to CONMATCH_CARDS")
        self.assertEqual(self.build(CHOICE)[1], "")


if __name__ == "__main__":
    unittest.main()
