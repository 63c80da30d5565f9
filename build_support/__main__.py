"""`python -m build_support` prints what a build finds on this machine."""

from build_support import nvcc
from build_support.driver import find_driver

print(find_driver() or "no NVIDIA driver")
for path in nvcc.find_compilers():
    try:
        print(nvcc.examine(path))
    except nvcc.Unusable as fault:
        print(fault)
