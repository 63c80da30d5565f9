"""Builds the kernels with CMake and Ninja. Everything else is in pyproject.toml."""

import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

from build_support.plan import Plan, make_plan

CPU, CUDA = Extension("ktfast._cpu", []), Extension("ktfast._cuda", [])


def cuda_options(plan: Plan) -> list[str]:
    if not plan.compiler:
        return [f"-DKT_CUDA_NOTE={plan.note}"]
    *older, newest = plan.architectures
    targets = ";".join([*(f"{each}-real" for each in older), str(newest)])
    return [f"-DCMAKE_CUDA_COMPILER={plan.compiler.path}", f"-DCMAKE_CUDA_ARCHITECTURES={targets}"]


class CMakeBuild(build_ext):
    def run(self) -> None:
        self.plan = make_plan()
        print(self.plan, flush=True)
        if not self.plan.compiler:
            self.extensions.remove(CUDA)
        self.remove_old_cuda()  # from the source folder, in an editable install
        super().run()

    def output(self) -> Path:
        return Path(self.get_ext_fullpath(CPU.name)).resolve().parent

    def remove_old_cuda(self) -> None:
        for stale in self.output().glob("_cuda.*"):
            stale.unlink()

    def build_extensions(self) -> None:
        self.remove_old_cuda()
        options = [
            "--fresh",
            "-GNinja",
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={self.output()}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *cuda_options(self.plan),
        ]
        environment = self.plan.compiler.environment() if self.plan.compiler else None
        for arguments in ["-S.", f"-B{self.build_temp}", *options], ["--build", self.build_temp]:
            subprocess.run(["cmake", *arguments], env=environment, check=True)


setup(ext_modules=[CPU, CUDA], cmdclass={"build_ext": CMakeBuild})
