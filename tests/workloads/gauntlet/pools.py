"""Builds in the workers of a pool, and before and after it in their parent."""

import ctypes
import multiprocessing
import sys


def build(library: str) -> int:
    value: int = ctypes.CDLL(library).build_value()
    return value


if __name__ == "__main__":
    method, library = sys.argv[1:]
    print("value", build(library))
    with multiprocessing.get_context(method).Pool(3) as pool:
        print(pool.map(build, [library] * 6))
    sys.exit(build(library))
