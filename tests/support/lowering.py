"""Inspecting programs that are lowered for an accelerator, which needs none."""


def iterate_operations(operation):
    """Yield an MLIR operation and all that are nested in it."""
    yield operation
    for region in operation.regions:
        for block in region.blocks:
            for child in block.operations:
                yield from iterate_operations(child.operation)


def is_constant(value):
    return getattr(value.owner, "name", None) == "stablehlo.constant"


def needs_host_predicate(operation):
    """Whether an operation is a branch or a loop that is decided only at run time."""
    if operation.name in ("stablehlo.case", "stablehlo.if"):
        return len(operation.regions) > 1 and not is_constant(operation.operands[0])
    if operation.name != "stablehlo.while":
        return False
    *_, comparison, _ = operation.regions[0].blocks[0].operations
    _, bound = comparison.operands
    return not is_constant(bound)


def find_dynamic_control_flow(traced, platform):
    """Return the names of the operations at which a traced program would wait for the host."""
    module = traced.lower(lowering_platforms=(platform,)).compiler_ir()
    operations = iterate_operations(module.operation)
    return {operation.name for operation in operations if needs_host_predicate(operation)}
