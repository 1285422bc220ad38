"""A plain `@triton.autotune` job without a GPU. The compiles are real, and the driver is made up.

It prints its choice, and a hash of the code of every kernel that it launched.
"""

import hashlib
import os
import sys
import threading
import time
import types

import counter
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

launched: dict[str, bytes] = {}
latest = []


class Launcher:
    def __init__(self, source, metadata) -> None:
        self.block = source.constants[(2,)]

    def __call__(self, x, y, z, stream, function, *rest) -> None:
        launched[self.block] = function
        latest[:] = [self.block]


def load_binary(name, code, *rest):
    return object(), code, 0, 0, int(os.environ.get("MOST_THREADS", "1024"))


def benchmark(launch, quantiles):
    launch()
    counter.compiled("timing")
    deadline = time.monotonic() + float(os.environ.get("BUSY", "0"))
    while time.monotonic() < deadline:
        pass
    return [abs(latest[0] - int(os.environ.get("BEST", "128")))] * 3


def use_made_up_driver() -> None:
    gpu = types.SimpleNamespace(get_device_name=lambda _: os.environ.get("GPU", "one"))
    utils = types.SimpleNamespace(load_binary=load_binary, unload_module=lambda _: None)
    utils.get_device_properties = lambda _: {"max_shared_mem": 1 << 16}
    driver = types.SimpleNamespace(utils=utils, launcher_cls=Launcher)
    driver.get_current_target = lambda: GPUTarget("cuda", 90, 32)
    driver.get_current_device = lambda: 0
    driver.get_current_stream = lambda _: 0
    driver.get_device_interface = lambda: gpu
    driver.get_benchmarker = lambda: benchmark
    triton.runtime.driver.set_active(driver)


class Tensor:
    dtype = tl.float32

    def __init__(self, size: int) -> None:
        self.size, self.is_zero = size, False

    def data_ptr(self) -> int:
        return 0

    def numel(self) -> int:
        return self.size

    def zero_(self) -> None:
        self.is_zero = True


constants = types.ModuleType("constants")
constants.SCALE = tl.constexpr(float(os.environ.get("SCALE", "2")))


@triton.jit
def scaled(value):
    return tl.exp(value) * constants.SCALE


def configs() -> list[triton.Config]:
    blocks = [16 << at for at in range(int(os.environ.get("CANDIDATES", "4")))]
    failing = [24] * ("failing" in sys.argv) + [8] * ("asserting" in sys.argv)
    return [
        triton.Config({"BLOCK": it}, 8 if it == 128 else 4, num_stages=1 + stages)
        for it in blocks + failing
        for stages in range(int(os.environ.get("STAGES", "1")))
    ]


@triton.autotune(configs(), key=["size"], reset_to_zero=["pointer"])
@triton.heuristics({"EVEN": lambda given: given["size"] % given["BLOCK"] == 0})
@triton.jit
def reduce(pointer, size, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK != 8, "too small")
    places = tl.arange(0, BLOCK)
    values = (
        tl.load(pointer + places) if EVEN else tl.load(pointer + places, places < size)
    )
    tl.atomic_add(pointer, tl.sum(scaled(values)))


def fork_now_and_then() -> None:
    """Each child outlives the compile that it interrupts."""
    while True:
        if not os.fork():
            time.sleep(0.5)
            os._exit(0)
        os.wait()


def main() -> None:
    tensor = Tensor(int(os.environ.get("SIZE", "4096")))
    try:
        reduce[(1,)](tensor, 64)
    except triton.CompilationError as error:
        return print(type(error).__name__, error)
    print(
        reduce.best_config.kwargs,
        tensor.is_zero,
        sorted(reduce.configs_timings.values()),
    )
    print(hashlib.sha256(launched[latest[0]]).hexdigest())
    if "every" in sys.argv:
        print(hashlib.sha256(b"".join(launched.values())).hexdigest())


if __name__ == "__main__":
    use_made_up_driver()
    if "forking" in sys.argv:
        threading.Thread(target=fork_now_and_then, daemon=True).start()
    main()
