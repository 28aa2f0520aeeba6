"""GEMM, and convolution as an implicit GEMM."""

from __future__ import annotations

from math import prod

from igl._gen.builder import Builder
from igl._gen.config import batches
from igl._gen.loop import ValueGrid, emit_loop
from igl._gen.problems import Conv, Gemm
from igl._gen.staging import StagedTile
from igl._gen.tensors import Matrix, Patches, Tensor, Window, store_results


def emit_contraction(builder: Builder, problem: Gemm | Conv) -> None:
    config, mfma = builder.config, builder.mfma
    size, count = mfma.element_bytes, batches(problem)
    grid = (count, prod(config.m.workgroups), prod(config.n.workgroups))
    batch, m_group, n_group = builder.workgroup.digits(grid)
    m, n = Window(config.m, m_group), Window(config.n, n_group)
    a_buffer, b_buffer, c_buffer = (
        builder.buffer(argument, prod(shape) // count * (size, size, 4)[argument], batch)
        for argument, shape in enumerate(problem.shapes.values())
    )
    a: Tensor = Matrix(a_buffer, m, config.k * size, size)
    b = Matrix(b_buffer, n, config.k * size, size)
    if isinstance(problem, Conv):
        a = Patches(builder, a_buffer, m, problem)
    elif not problem.transpose_b:
        b = Matrix(b_buffer, n, size, problem.n * size)
    a_tile = StagedTile(builder, "a_tile", config.copies[0], a)
    b_tile = StagedTile(builder, "b_tile", config.copies[1], b)

    m_tiles, n_tiles = prod(config.m.tiles), prod(config.n.tiles)
    m_wave, n_wave = builder.wave.digits((prod(config.m.waves), prod(config.n.waves)))
    first_row, first_column = m_wave * (m_tiles * mfma.size), n_wave * (n_tiles * mfma.size)
    fragment = mfma.fragment(config.depth)

    def compute(accumulators: ValueGrid, ragged: bool) -> None:
        for k in range(0, config.depth, fragment * mfma.groups):
            rows = a_tile.fragments(first_row, m_tiles, k, fragment)
            columns = b_tile.fragments(first_column, n_tiles, k, fragment)
            # With B as the first operand, a lane's results are neighbours in a row of C.
            builder.multiply(columns, rows, accumulators)

    accumulators = [[builder.carried_zero()] * n_tiles for _ in range(m_tiles)]
    emit_loop(builder, (a_tile, b_tile), accumulators, compute)
    results = [[builder.elements(tile) for tile in row] for row in accumulators]
    store_results(builder, c_buffer, (m, first_row), (n, first_column), results)
