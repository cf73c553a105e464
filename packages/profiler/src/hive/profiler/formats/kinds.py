"""Classifies events by the names that frameworks and drivers give them."""

import re

from hive.profiler.trace import Kind

# A Python function is `file.py(7): name` in Kineto, `$file.py:7 name` in an XSpace, and
# `name (file.py:7)` when sampled.
_HOST = {
    Kind.STEP: r"ProfilerStep\#",
    Kind.INPUT: r"""
        enumerate\(Data(Loader|Pipe)\) | IteratorGetNext | MultiDeviceIteratorGetNext
        | \S*\b(dataloader|data_loader|iterator_ops)\.py(\(\d+\):|:\d+)\ __next__$
        | (\w+\.)?__next__\ \(\S*\b(dataloader|data_loader|iterator_ops)\.py:
        | (?i:[#\ ]*(data[-_\ ]?load(er|ing)?|load[-_\ ]data|(load|next|get|fetch)[-_\ ]batch
            |input[-_\ ]pipeline)[#\ ]*$)""",
    Kind.SYNC: r"""
        (cuda|hip|cu)(Device|Stream|Event|Ctx)Synchronize | (cuda|hip)Memcpy(WithStream|DtoH)?$
        | np\.asarray\(jax\.Array\) | \w+::(BlockHostUntilReady|BlockUntilReady)
        | \$\w+\.py:\d+\ (block_until_ready|device_get)$""",
    Kind.COMPILE: r"""
        backend_compile | XlaCompile | PJRT_Client_Compile | lower_sharding_computation
        | trace_to_jaxpr_dynamic | .{0,200}\(dynamo_timed\)$
        | \$\w+\.py:\d+\ (backend_compile\w*|lower_sharding_computation|trace_to_jaxpr\w*)$
        | (compile_or_get_cached|lower_sharding_computation|trace_to_jaxpr\w*)\ \(jax/
        | _compile\ \(torch/_dynamo/convert_frame""",
    Kind.COLLECTIVE: r"""
        (gloo|mpi): | _c10d_functional::wait_tensor
        | (all_reduce|all_gather\w*|all_to_all\w*|reduce_scatter\w*|barrier|broadcast|recv)
            \ \(torch/distributed/distributed_c10d""",
}
# These match a GPU kernel's name or a TPU op's category.
_DEVICE = {
    Kind.COMMUNICATION: r"""
        (void\ )?[nr]ccl.*Kernel | (ragged-)?all-(reduce|gather|to-all) | reduce-scatter
        | collective- | (send|recv)(-done)?$""",
    Kind.COPY: r"Mem(cpy|set) | __amd_rocclr_(copy|fill) | copy(-start|-done)?$ | \w+feed$",
    Kind.CONTROL: r"(while|conditional|call)$",
}


def _one_pattern(patterns: dict[Kind, str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{k.name}>{p})" for k, p in patterns.items()), re.VERBOSE)


_ON_HOST, _ON_DEVICE = _one_pattern(_HOST), _one_pattern(_DEVICE)


def host_kind(name: str, *, otherwise: Kind) -> Kind:
    """Return the kind of a host event, or `otherwise` if its name is not recognized."""
    match = _ON_HOST.match(name)
    return Kind[str(match.lastgroup)] if match else otherwise


def device_kind(name: str) -> Kind:
    """Return the kind of a device event, which is compute if its name is not recognized."""
    match = _ON_DEVICE.match(name)
    return Kind[str(match.lastgroup)] if match else Kind.COMPUTE
