"""A planned pipeline as IR: a prologue, a loop of one block, and an epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from igl._gen.builder import I32, Builder, Index, IrValue
from igl._gen.pipeline import PipelineStep, plan_pipeline
from igl._gen.staging import StagedTile

ValueGrid = list[list[IrValue]]
# Updates the state from the tiles in LDS. It is told whether they are the ragged end of K.
Compute = Callable[[ValueGrid, bool], None]


def emit_loop(
    builder: Builder, tiles: Sequence[StagedTile], state: ValueGrid, compute: Compute
) -> None:
    """Run `compute` on each tile along K, and leave the final values in `state`."""
    config, ir = builder.config, builder.ir
    has_padding = config.padded_k != config.k
    pipeline = plan_pipeline(config.stages, config.iterations, has_padding)
    in_flight: ValueGrid = [[] for _ in tiles]
    # LLVM would move the repacking up to the loads, and wait for them before the computation.
    holds = config.stages > 1 and any(copy.repacks for copy in config.copies)

    def emit(steps: Sequence[PipelineStep], advance: Index) -> None:
        for step in steps:
            ragged = has_padding and step.tile == config.iterations - 1
            if step.action == "barrier":
                builder.barrier()
            elif step.action == "compute":
                compute(state, ragged)
            elif step.action == "write" and holds:
                builder.hold_vector_work()
            for tile, registers in zip(tiles, in_flight, strict=True):
                if step.action == "read":
                    registers[:] = tile.read(advance + step.tile * config.depth, ragged)
                elif step.action == "write":
                    tile.write(registers, ragged)
                    registers.clear()

    emit(pipeline.prologue, builder.index(0))
    if pipeline.trips:
        before = ir.block
        loop, after = (builder.function.append_basic_block(name) for name in ("loop", "epilogue"))
        ir.branch(loop)
        ir.position_at_end(loop)
        counter = [I32(0)]
        carried = [counter, *state, *in_flight]
        for row in carried:
            for position, initial in enumerate(row):
                row[position] = ir.phi(initial.type)
                row[position].add_incoming(initial, before)
        phis = [phi for row in carried for phi in row]
        emit(pipeline.body, Index(builder, counter[0]))
        counter[0] = ir.add(counter[0], I32(config.depth))
        for phi, value in zip(phis, (value for row in carried for value in row), strict=True):
            phi.add_incoming(value, loop)
        ir.cbranch(
            ir.icmp_unsigned("!=", counter[0], I32(pipeline.trips * config.depth)), loop, after
        )
        ir.position_at_end(after)
    emit(pipeline.epilogue, builder.index(0))
