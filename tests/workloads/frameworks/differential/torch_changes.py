"""What can change around a torch program. For most kinds, the value None changes nothing."""

import os
import sys
import tempfile
from importlib import import_module

import torch
import torch.distributed.tensor as distributed
from kinds import kind, other_values
from torch._inductor import (
    CompiledArtifact,
    config,
    cpu_vec_isa,
    decomposition,
    lowering,
    pattern_matcher,
    standalone_compile,
)
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.fx_passes import joint_graph, post_grad
from torch.nn import functional
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._config_module import ConfigModule
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
# A library that is dropped takes its kernels away.
LIBRARIES = []


def then(scene, function):
    scene.last = lambda t, x, y, number: function(t)


def library(namespace, kind):
    LIBRARIES.append(torch.library.Library(namespace, kind))
    return LIBRARIES[-1]


def unwrap(tensor):
    tensor = tensor.to_local() if isinstance(tensor, distributed.DTensor) else tensor
    return tensor.inner if isinstance(tensor, Wrapper) else tensor


# Inputs


@kind(0, 1, 2, shares="always")
def data(scene, seed):
    scene.calls = [scene.inputs(seed=seed)]


@kind(2.0, 3.0, 2)
def constant(scene, value):
    then(scene, lambda t: t * value)


@kind(2.5, 1.5, 3, 4)
def number(scene, value):
    """The second call makes it an input, and the third needs the guard on it."""
    scene.last = lambda t, x, y, number: (t * number).clamp(max=number)
    scene.calls = [scene.inputs(number=it) for it in (type(value)(1), value, value + 5)]


@kind("float32", "float64", "bfloat16")
def dtype(scene, name):
    scene.calls[0][:2] = [it.to(getattr(torch, name)) for it in scene.calls[0][:2]]


@kind([8, 1], [1, 4], [16, 2], [0, 1])
def strides(scene, steps):
    scene.calls[0][0] = torch.linspace(1, 2, 64).as_strided((4, 8), steps)


@kind(4, 8, 0)
def offset(scene, start):
    scene.calls[0][0] = torch.linspace(1, 2, 64)[start : start + 32].view(4, 8)
    scene.last = lambda t, x, y, number: t + x.as_strided((8,), (1,), 9)


@kind("apart", "detached", "same", "view", "overlapping")
def aliasing(scene, how):
    def inputs(how):
        whole, x = torch.linspace(1, 2, 40).view(5, 8).clone(), scene.inputs()[0]
        others = {"apart": x.clone(), "detached": x.detach(), "same": x, "view": x[:]}
        return [x, others[how], 1] if how in others else [whole[:4], whole[1:], 1]

    scene.last = lambda t, x, y, number: (x.sub_(1), t + y.sum())[1]
    # A later call needs whatever guards the first has made. torch makes none for the others.
    scene.calls = [inputs(how), inputs("apart")][: 2 if how in ("apart", "same") else 1]


@kind(None, 0, 1)
def mutation(scene, which):
    if which is not None:
        scene.last = lambda t, x, y, number: (x, y)[which].mul_(t)


@kind([3, 5], [5, 3], [6, 14], [2, 2])
def dynamic_shapes(scene, shape):
    # The sizes that are seen first rightly change the code, and so the order of a sum.
    scene.steps, scene.compares_code, scene.options = [], False, {"dynamic": True}
    scene.last = lambda t, x, y, number: (t * y)[:, :12].diagonal() + 1
    scene.calls = [scene.inputs(it) for it in (shape, (7, 4), (4, 20))]


@kind([3, 5], [5, 3])
def standalone(scene, shape):
    def backend(graph, inputs):
        path = os.path.join(tempfile.mkdtemp(dir=os.environ["HOME"]), "artifact")
        standalone_compile(graph, inputs, dynamic_shapes="from_tracing_context").save(path=path)
        return CompiledArtifact.load(path=path)

    dynamic_shapes(scene, shape)
    scene.options["backend"], scene.calls = backend, scene.calls[:1]


@kind([], [0], [0, 1])
def gradients(scene, which):
    for at in which:
        scene.calls[0][at].requires_grad_()


class Wrapper(torch.Tensor):
    """Its sums are scaled."""

    factor = 1

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return "Wrapper"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return Wrapper(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        result = operator(*tree_map_only(cls, lambda it: it.inner, args), **(kwargs or {}))
        return cls(result * cls.factor if operator is aten.add.Tensor else result)


@kind(2, 3)
def subclass(scene, factor):
    Wrapper.factor, scene.steps = factor, [lambda t, y: t + 1]
    scene.calls[0][0] = Wrapper(scene.calls[0][0])


def mesh_of(rank):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=2)
    return distributed.init_device_mesh("cpu", (2,))


@kind(2, 3)
def subclass_in_dtensor(scene, factor):
    subclass(scene, factor)
    place = [distributed.Replicate()]
    scene.calls[0][0] = distributed.DTensor.from_local(scene.calls[0][0], mesh_of(0), place)


@kind(0, 1)
def rank(scene, rank):
    """Each rank takes its own half of the whole tensor."""
    mesh, (x, y, _) = mesh_of(rank), scene.calls[0]
    x = distributed.DTensor.from_local(x[:2].clone(), mesh, [distributed.Shard(0)])
    y = distributed.DTensor.from_local(y, mesh, [distributed.Replicate()])
    scene.steps, scene.calls = [torch.mul], [[x, y, 1]]


@kind(0, 1)
def rank_within(scene, rank):
    """The same, with inputs that do not show it."""
    mesh = mesh_of(rank)

    def own_half(t):
        whole = distributed.DTensor.from_local(t, mesh, [distributed.Replicate()], run_check=False)
        return whole.redistribute(mesh, [distributed.Shard(0)]).to_local() + 1

    then(scene, own_half)


# Modes


@kind(None, "bfloat16", "float16", "inference", "double", "math", "threads", "deterministic")
def mode(scene, name):
    def attend(t):
        t = t[None, None]
        return functional.scaled_dot_product_attention(t, t, t) + torch.ones(8).cumsum(0) / 3

    then(scene, attend)
    if name in ("bfloat16", "float16"):
        scene.modes.enter_context(torch.autocast("cpu", getattr(torch, name)))
    elif name == "inference":
        scene.modes.enter_context(torch.inference_mode())
    elif name == "math":
        attention = torch.nn.attention
        scene.modes.enter_context(attention.sdpa_kernel(attention.SDPBackend.MATH))
    torch.set_default_dtype(torch.float64 if name == "double" else torch.float32)
    torch.set_num_threads(2 if name == "threads" else 1)
    torch.use_deterministic_algorithms(name == "deterministic")


@kind(2, 3, None)
def function_mode(scene, factor):
    class Scaling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            return result * factor if function is torch.floor else result

    then(scene, lambda t: torch.floor(t))
    if factor:
        scene.modes.enter_context(Scaling())


@kind(False, True)
def probe(scene, passes):
    """As on a node whose probes have timed out."""
    if not passes:
        for name in ("valid_vec_isa_list", "x86_isa_checker"):
            getattr(getattr(cpu_vec_isa, name), "cache_clear", tuple)()
        cpu_vec_isa.valid_vec_isa_list().clear()


@kind(None, "fusion", "aot_graphs", "post_grad_graphs", "schedule", shares=None)
def log(scene, name):
    torch._logging.set_logs(**({name: True} if name else {}))


@kind(False, True, shares=None)
def dump(scene, is_on):
    config.trace.enabled = is_on


def _settings():
    modules = [it for it in sys.modules.items() if isinstance(it[1], ConfigModule)]
    return [None] + [
        [module, name, value]
        for module, found in sorted(modules)
        for name, entry in found._config.items()
        if not (entry.alias or entry.hide or getattr(entry, "deprecated", False))
        for value in other_values(getattr(found, name))
    ]


@kind(_settings, shares=None)
def setting(scene, chosen):
    gradients(scene, [0])
    if chosen:
        setattr(import_module(chosen[0]), *chosen[1:])


# Registered code


def scaling_lowering(operator, factor):
    if factor:
        lowering.register_lowering(operator)(lambda x, *_: lowering.mul(x, factor))


@kind(2, None, 3, shares=None)
def own_lowering(scene, factor):
    then(scene, torch.floor)
    scaling_lowering(aten.floor, factor)


@kind(2, 3, None, shares=None)
def lowering_of_a_fallback(scene, factor):
    then(scene, lambda t: torch.gcd(t.long(), t.long()) + 1)
    scaling_lowering(aten.gcd.default, factor)


@kind(None, "neg", "ceil")
def swapped_lowering(scene, name):
    then(scene, torch.floor)
    if name:
        lowering.lowerings[aten.floor.default] = lowering.lowerings[getattr(aten, name).default]


@kind(None, 2, 3)
def own_decomposition(scene, factor):
    then(scene, torch.floor)
    if factor:
        decomposition.register_decomposition(aten.floor)(lambda x: x * factor)
        decomposition.fast_random_decomps.cache_clear()


@kind(False, True)
def removed_decomposition(scene, is_removed):
    then(scene, lambda t: aten.hardswish(t) + 1)
    if is_removed:
        del decomposition.decompositions[aten.hardswish.default]
        decomposition.fast_random_decomps.cache_clear()


def negating_pattern(operator, passes):
    call = pattern_matcher.CallFunction(operator, pattern_matcher.Arg())

    @pattern_matcher.register_graph_pattern(call, pass_dict=passes)
    def negate(match, x):
        match.replace_by_example(lambda x: -x, [x])


@kind(None, "after", "joint", shares=None)
def pattern(scene, when):
    then(scene, lambda t: t.floor() + 1)
    if when:
        passes = post_grad.pass_patterns[1] if when == "after" else joint_graph.pass_patterns[0]
        negating_pattern(aten.floor.default, passes)


@kind(2, 3, None)
def override(scene, factor):
    then(scene, torch.special.expit)
    if factor:
        library("aten", "IMPL").impl("special_expit", lambda x: x * factor, "CompositeImplicitAutograd")


@kind(2, 3, None)
def python_kernel(scene, factor):
    then(scene, torch.special.erfc)
    if factor:
        key = torch._C.DispatchKey.CompositeImplicitAutograd
        aten.special_erfc.default.py_impl(key)(lambda x: x * factor)


@kind("float32", "int32")
def fake_of_a_mutating_operator(scene, name):
    dtype = getattr(torch, name)
    operators = library("differential", "DEF")
    operators.define("convert(Tensor x, Tensor(a!) calls) -> Tensor")
    operators.impl("convert", lambda x, calls: (calls.add_(1), x.to(dtype, copy=True))[1], "CPU")
    operators.impl("convert", lambda x, calls: torch.empty_like(x, dtype=dtype), "Meta")
    scene.last = lambda t, x, y, number: torch.ops.differential.convert(t * 9, y) + 1


@kind(2, 3)
def backward_formula(scene, factor):
    @torch.library.custom_op("differential::same", mutates_args=())
    def same(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    same.register_fake(torch.empty_like)
    same.register_autograd(lambda _, gradient: gradient * factor)
    then(scene, lambda t: same(t))
    gradients(scene, [0])


@kind(None, "replaced", "swapped")
def patched_function(scene, how):
    """Only one of torch's own functions calls it."""
    torch.manual_seed(0)
    layer = torch.nn.MultiheadAttention(8, 1).requires_grad_(False)
    then(scene, lambda t: layer(t, t, t, need_weights=False)[0])
    if how == "replaced":
        functional.scaled_dot_product_attention = lambda q, k, v, *_, **__: v * 2
    elif how == "swapped":
        functional.softmax, functional.linear = functional.log_softmax, aten.linear


@kind(None, 2, 3, shares=None)
def patched_in_a_decomposition(scene, factor):
    then(scene, functional.gelu)
    if factor:
        torch.erf = lambda x: x * factor


@kind(None, "replaced", "swapped", shares=None)
def patched_code_generator(scene, how):
    from torch._inductor.codegen.cpp import CppOverrides, CppVecOverrides

    then(scene, torch.floor)
    for owner in (CppOverrides, CppVecOverrides) if how else ():
        real = owner.neg
        owner.floor = staticmethod(real if how == "swapped" else lambda x, real=real: real(x))


def retarget(graph, name):
    for node in graph.find_nodes(op="call_function", target=aten.floor.default):
        node.target = getattr(aten, name).default


@kind("neg", "abs", None)
def joint_pass(scene, name):
    def rewrite(module, inputs):
        retarget(module.graph, name)
        module.recompile()
        return module

    then(scene, lambda t: -t.floor() * t)
    gradients(scene, [0])
    if name and hasattr(torch._functorch.config, "joint_custom_pass"):
        torch._functorch.config.joint_custom_pass = rewrite


@kind("neg", "ceil", None)
def pass_with_uuid(scene, name):
    class Pass(CustomGraphPass):
        def __call__(self, graph):
            retarget(graph, name)

        def uuid(self):
            return name

    then(scene, torch.floor)
    config.post_grad_custom_post_pass = Pass() if name else None


@kind("neg", "ceil", None, shares=None)
def pass_without_uuid(scene, name):
    then(scene, torch.floor)
    config.post_grad_custom_pre_pass = (lambda graph: retarget(graph, name)) if name else None


@kind(False, True, shares="always")
def imported_library(scene, is_imported):
    """It registers one of each, for operators that the program does not use."""
    if is_imported:
        operators = library("differential", "DEF")
        operators.define("unused(Tensor x) -> Tensor")
        scaling_lowering(torch.ops.differential.unused.default, 2)
        scaling_lowering(aten.gcd.default, 2)
        negating_pattern(aten.lgamma.default, post_grad.pass_patterns[1])
        decomposition.register_decomposition(aten.digamma)(lambda x: x)
        decomposition.fast_random_decomps.cache_clear()
        library("aten", "IMPL").impl("special_expit", lambda x: x, "CompositeImplicitAutograd")
        functional.scaled_dot_product_attention = lambda *_: None
        torch.load = lambda *_: None
        torch._dynamo.config.recompile_limit = 64
