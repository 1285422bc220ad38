"""The frameworks that are served. Every Python under jitcache reads this, so it imports nothing."""


class Framework:
    def __init__(
        self, name: str, *, version_in: str, oldest: "tuple[int, ...]", hooks: "dict[str, str]"
    ) -> None:
        """`version_in` is a module and its attribute, which is set before any hook goes in.

        `hooks` has, for each of the framework's modules, our module and the function that hooks it.
        """
        self.name, self.version_in, self.oldest, self.hooks = name, version_in, oldest, hooks
        self.package = version_in.partition(".")[0]
        # Why its hooks do nothing.
        self.left_alone = ""


FRAMEWORKS = (
    Framework(
        "triton",
        version_in="triton.__version__",
        oldest=(3, 4),
        hooks={
            "triton.runtime.cache": "_triton.folder.hook",
            "triton.runtime.build": "_triton.launcher.hook",
            "triton.runtime.autotuner": "_triton.autotune.hook",
            "triton.compiler.compiler": "_triton.kernel.hook",
        },
    ),
    Framework(
        "torch",
        version_in="torch.__version__",
        oldest=(2, 8),
        hooks={
            "torch._functorch.aot_autograd": "_torch.graphs.hook_tracer",
            "torch._functorch._aot_autograd.autograd_cache": "_torch.graphs.hook_traced_cache",
            "torch._inductor.compile_fx": "_torch.graphs.hook_compiler",
            "torch._inductor.codecache": "_torch.graphs.hook_compiled_cache",
            "torch._inductor.pattern_matcher": "_torch.operators.hook",
            "torch._inductor.cpp_builder": "_torch.cpp.hook_builder",
            "torch._inductor.cpu_vec_isa": "_torch.cpp.hook_probes",
            "torch._inductor.runtime.autotune_cache": "_torch.autotune.hook",
        },
    ),
    Framework(
        "jax",
        version_in="jax.version.__version__",
        oldest=(0, 6),
        hooks={
            "jax._src.xla_bridge": "_jax.executable.hook_backends",
            "jax._src.compiler": "_jax.executable.hook",
        },
    ),
    Framework(
        "warp",
        version_in="warp.config.version",
        oldest=(1, 20),
        hooks={"warp._src.build": "_warp.hook"},
    ),
    Framework(
        "vllm",
        version_in="vllm.version.__version__",
        oldest=(0, 36),
        hooks={
            "vllm.compilation.decorators": "_vllm.model.hook",
            "vllm.model_executor.models.registry": "_vllm.inspection.hook",
        },
    ),
    Framework(
        "cute",
        version_in="cutlass.__version__",
        oldest=(4, 8),
        hooks={"cutlass.cute": "_cute.hook"},
    ),
    Framework(
        "tilelang",
        version_in="tilelang.__version__",
        oldest=(0, 1, 12),
        hooks={
            "tilelang.cache.kernel_cache": "_tilelang.kernel.hook",
            "tilelang.autotuner.tuner": "_tilelang.autotune.hook",
        },
    ),
    Framework(
        "flashinfer",
        version_in="flashinfer.version.__version__",
        oldest=(0, 7),
        hooks={"flashinfer.autotuner.autotuner": "_flashinfer.hook"},
    ),
)

# The framework of each module that is hooked.
OWNERS = {module: framework for framework in FRAMEWORKS for module in framework.hooks}
