"""Compiles a Triton kernel here, and another in a worker that is started by the given method."""

import multiprocessing
import os
import sys

import cubins


def work() -> None:
    os.environ["BLOCK"] = "32"
    cubins.kernel()


if __name__ == "__main__":
    cubins.kernel()
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
