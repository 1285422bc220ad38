"""The keys of a traced graph and of a compiled one. Each starts from torch's, and adds the rest."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from importlib import import_module, util
from typing import Any

from .. import _key
from .._key import Bypass, Key
from . import operators, settings
from .operators import ORIGIN

GRAPH, AUTOGRAD = "torch/graph", "torch/autograd"

# What a node says of where it came from. Its value is described apart.
_HARMLESS_META = {
    *"stack_trace nn_module_stack source_fn_stack from_node seq_nr torch_fn original_aten".split(),
    *"fwd_stack_trace fwd_nn_module_stack fwd_source_fn_stack creation_timestamp".split(),
    *"grapharg tensor_meta val example_value".split(),
}
_DISTRIBUTED = re.compile(r"_?c10d|_dtensor|fsdp|symm_mem")


def _torch() -> Any:
    return sys.modules["torch"]


def nodes(graph: Any) -> list[Any]:
    modules = (it for it in graph.modules() if isinstance(it, _torch().fx.GraphModule))
    return [node for module in modules for node in module.graph.nodes]


def _value(node: Any) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, dict):
        yield from _leaves(list(value.values()))
    else:
        yield value


def _tensors(value: Any) -> list[Any]:
    return [it for it in _leaves(value) if isinstance(it, _torch().Tensor)]


def _shape(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}[{','.join(map(str, tensor.shape))}]"


class _Values:
    """Spells values, and numbers their tensors and storages so that aliases show."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self.is_distributed = False

    def _number(self, identity: object) -> int:
        return self._numbers.setdefault(identity, len(self._numbers))

    def of(self, value: Any) -> str:
        return _key.text(value, self._other)

    def _other(self, value: Any) -> str:
        torch = _torch()
        if isinstance(value, torch.Tensor):
            return self.tensor(value)
        if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            return str(value.node.expr)
        if operators.is_operator(value):
            return f"{value} {getattr(value, '_schema', '')} {getattr(value, 'tags', '')}"
        # Its address says nothing.
        return re.sub(r" at 0x\w+", "", repr(value))

    def tensor(self, tensor: Any) -> str:
        words = [type(tensor).__name__, _shape(tensor), str(tensor.device), str(tensor.layout)]
        if tensor.layout == _torch().strided and not tensor.is_nested:
            words += [self.of(tensor.stride()), f"+{tensor.storage_offset()}"]
        return " ".join(words)

    def input(self, value: Any) -> str:
        """All that tracing can ask of an input. It refuses one of a kind that is not listed."""
        torch = _torch()
        if _key.is_plain(value) or isinstance(value, (torch.SymInt, torch.SymBool)):
            return self.of(value)
        if _is_dtensor(value):
            layout = self.of([*map(self._placement, value.placements), value._spec.tensor_meta])
            facts = [self.tensor(value), str(value.requires_grad), layout]
            return " ".join([*facts, self.mesh(value.device_mesh), self.input(value._local_tensor)])
        real = getattr(value, "real_obj", value)
        if type(real).__module__ == "torch.distributed.device_mesh":
            return self.mesh(real)
        check_tensor(value)
        base, constant = value._base, getattr(value, "constant", None)
        aliases = [id(value), None if base is None else id(base), self.storage(value)]
        flags = [value.requires_grad, value.is_leaf, value.is_conj(), value.is_neg()]
        flags += [value.is_inference(), isinstance(value, torch.nn.Parameter)]
        # A number that Dynamo has made an input, or whose value it has put in its place.
        number = [
            getattr(value, "item_memo", None),
            None if constant is None else constant.tolist(),
        ]
        numbers = [None if it is None else self._number(it) for it in aliases]
        # Aliases that are mutated are traced as views of one base.
        whole = [value.untyped_storage().nbytes(), base]
        return f"{self.tensor(value)} {self.of([numbers, flags, number, whole])}"

    def storage(self, tensor: Any) -> tuple[str, int] | None:
        is_dense = tensor.layout == _torch().strided and not tensor.is_nested
        return ("storage", tensor.untyped_storage()._cdata) if is_dense else None

    def aliases(self, inputs: list[Any]) -> str:
        return self.of([self._number(self.storage(it)) for it in _tensors(inputs)])

    def mesh(self, mesh: Any) -> str:
        self.is_distributed = True
        with import_module("torch._subclasses.fake_tensor").unset_fake_temporarily():
            ranks = mesh.mesh.tolist()
        groups = getattr(mesh, "_dim_group_names", None)
        return self.of(
            [mesh.device_type, ranks, mesh.get_coordinate(), mesh.mesh_dim_names, groups]
        )

    def _placement(self, placement: Any) -> str:
        if code := ORIGIN.foreign(type(placement)):
            raise Bypass("custom-code", f"a DTensor is placed by {code}")
        return repr(placement)


def _is_dtensor(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)


def check_tensor(value: Any) -> None:
    """A class of tensors decides how operators treat it."""
    torch = _torch()
    if _is_dtensor(value):
        return check_tensor(value._local_tensor)
    if type(value) not in (torch._subclasses.FakeTensor, torch.Tensor, torch.nn.Parameter):
        raise Bypass("custom-code", f"the graph has a {type(value).__name__}")
    if value.layout != torch.strided or value.is_nested or value.is_quantized:
        raise Bypass("custom-code", "the graph has a tensor that is not dense")


def _check_node(node: Any) -> None:
    """Refuses what is not of a listed kind. Tracing would run its code, which no key holds."""
    torch, target = _torch(), node.target
    if node.op == "call_function":
        if operators.is_custom(operators.name(target)) or ORIGIN.foreign(target):
            raise Bypass("custom-code", f"the graph calls {operators.name(target)}")
    elif node.op in ("call_module", "get_attr"):
        found = node.graph.owning_module
        for name in target.split("."):
            found = getattr(found, name)
        if not isinstance(found, torch.fx.GraphModule):
            raise Bypass("custom-code", f"the graph holds a {type(found).__name__}")
    for tensor in _tensors(_value(node)):
        check_tensor(tensor)
    held = [*_leaves([node.args, node.kwargs]), *_leaves(node.meta.get("custom"))]
    for argument in (it for it in held if not isinstance(it, torch.fx.Node)):
        is_custom = operators.is_operator(argument) and operators.is_custom(
            operators.name(argument)
        )
        if is_custom or ORIGIN.foreign(argument) or ORIGIN.foreign(type(argument)):
            raise Bypass("custom-code", f"{node.name} is given a {type(argument).__name__}")
    if "kernel_idx" in node.kwargs:
        raise Bypass("custom-code", "the graph calls a Triton kernel")


def modes() -> list[str]:
    torch = _torch()
    modes = torch.overrides._get_current_function_mode_stack()
    modes += import_module("torch.utils._python_dispatch")._get_current_dispatch_mode_stack()
    for mode in modes:
        if code := ORIGIN.foreign(type(mode)):
            raise Bypass("custom-code", f"the mode {code} is active")
    return [f"mode={type(it).__name__}" for it in modes]


def traced(graph: Any, inputs: list[Any], compilers: list[Any], theirs: str) -> Key:
    """Refuses unless every input, operator and function is of a kind that is known to be safe."""
    if not isinstance(graph, _torch().fx.GraphModule):
        raise Bypass("custom-code", f"the graph is a {type(graph).__name__}")
    options = settings.configuration(is_traced=True)
    # torch 2.8 sets the outer graph's to None during its lookup.
    annotations = [(getattr(it, "meta", None) or {}).values() for it in graph.modules()]
    for function in [*compilers, *(it for values in annotations for it in values)]:
        if code := ORIGIN.foreign(getattr(function, "compiler_fn", function)):
            raise Bypass("custom-code", f"the graph is compiled with {code}")
    every, values = nodes(graph), _Values()
    facts = [theirs, *map(values.input, inputs), *(getattr(it, "__name__", "") for it in compilers)]
    for node in every:
        _check_node(node)
        value = _value(node)
        # A tensor's shape follows from the inputs. A number may have been specialized.
        facts.append(_meta(node, values) + ("" if _tensors(value) else values.of(value)))
        facts += [values.mesh(it.device_mesh) for it in _tensors(value) if _is_dtensor(it)]
    return _describe(AUTOGRAD, every, inputs, facts, options + modes(), values)


def compiled(graph: Any, inputs: list[Any], theirs: str) -> Key:
    options = settings.configuration(is_traced=False)
    every, values = nodes(graph), _Values()
    facts = [theirs, values.of(inputs), values.aliases(inputs)]
    for node in every:
        # The graph's text does not show what a custom operator's fake implementation promised.
        called = [it for it in (node.target, *node.args[:1]) if operators.is_operator(it)]
        custom = [it for it in called if operators.is_custom(operators.name(it))]
        facts.append(values.of([_value(node), custom]) + _meta(node, values))
        if node.op == "call_function" and (code := ORIGIN.foreign(node.target)):
            raise Bypass("custom-code", f"the graph calls {code}")
        if "kernel_idx" in node.kwargs:
            facts.append(values.of(_triton_kernel(node.kwargs["kernel_idx"])))
    return _describe(GRAPH, every, inputs, facts, options, values)


def _meta(node: Any, values: _Values) -> str:
    return values.of([it for it in sorted(node.meta.items()) if it[0] not in _HARMLESS_META])


def _triton_kernel(index: int) -> list[Any]:
    """torch's key has its source, and its configurations in no order."""
    table = import_module("torch._higher_order_ops.triton_kernel_wrap").kernel_side_table
    kernel = table.get_kernel(index)
    facts = [[it.all_kwargs() for it in getattr(kernel, "configs", ())]]
    names = ("keys", "restore_value", "reset_to_zero", "do_not_specialize", "debug", "noinline")
    for wrapped in (kernel, getattr(kernel, "fn", None)):
        facts.append([getattr(wrapped, name, None) for name in names])
    return facts


def ranks() -> list[str]:
    """This rank, and its place in each group."""
    job = _torch().distributed
    if not (job.is_available() and job.is_initialized()):
        return []
    world = job.distributed_c10d._world
    groups = [(name, list(world.pg_group_ranks[it])) for it, name in world.pg_names.items()]
    facts = f"{sorted(groups)} {job.get_backend()} {_torch().cuda.device_count()}"
    return [f"rank={job.get_rank()} of {job.get_world_size()}", f"groups#{_key.digest(facts)}"]


def _ranges(inputs: list[Any]) -> Iterator[str]:
    """Code may rely on what is known of a size, with no guard."""
    for size in (it.node for it in inputs if isinstance(it, _torch().SymInt)):
        for symbol in sorted(size.expr.free_symbols, key=str):
            yield f"{symbol} {size.shape_env.var_to_range.get(symbol)}"


def platform(devices: set[Any]) -> tuple[list[str], list[str], list[str]]:
    """A key's device, compiler and environment, for code that runs on these."""
    torch, kinds = _torch(), {device.type for device in devices} - {"meta"}
    if kinds - {"cpu", "cuda"} or torch.version.hip:
        raise Bypass("unknown-device", "ROCm" if torch.version.hip else " ".join(sorted(kinds)))
    compiler, environment = list(settings.installation()), settings.state()
    if "cpu" in kinds:
        # A kernel has a buffer per thread, and leaves their number open if it is the machine's.
        environment += [f"threads={torch.get_num_threads()}", f"cores={os.cpu_count()}"]
    on_gpus = (it for it in sorted(devices, key=str) if it.type == "cuda")
    gpus = list(map(torch.cuda.get_device_properties, on_gpus))
    if gpus:
        compiler += [f"cuDNN {torch._C._cudnn.getCompileVersion()}"] if torch._C._has_cudnn else []
        if util.find_spec("triton"):
            from .._triton import facts as triton

            # torch does this before its first kernel, which on a hit may never come.
            tasks = import_module("torch._inductor.runtime.compile_tasks")
            tasks._set_triton_ptxas_path()
            getattr(tasks, "_set_triton_libdevice_path", lambda: None)()
            compiler += triton.compiler(gpus[0].major * 10 + gpus[0].minor)
            environment += triton.settings()
    names = [f"{it.name}, {it.multi_processor_count} SMs" for it in gpus]
    return names or ["CPU"], compiler, environment


def _describe(
    backend: str,
    every: list[Any],
    inputs: list[Any],
    facts: list[str],
    options: list[str],
    values: _Values,
) -> Key:
    tensors = _tensors([inputs, list(map(_value, every))])
    device, compiler, environment = platform({it.device for it in tensors})
    calls = [node.target for node in every if node.op.startswith("call_")]
    places = (f"{operators.name(it)} {getattr(it, '__module__', '')}" for it in set(calls))
    if values.is_distributed or any(
        _DISTRIBUTED.match(it) or ".distributed" in it for it in places
    ):
        environment += ranks()
    shapes = [f"input{at}={_shape(it)}" for at, it in enumerate(_tensors(inputs))]
    return Key(
        backend,
        name=_key.digest(*(str(getattr(it, "__name__", it)) for it in calls)),
        device=device,
        compiler=compiler,
        options=[f"graph#{_key.digest(*facts, *_ranges(inputs))}", *options, *shapes],
        environment=environment,
        is_for_this_cpu=True,
    )
