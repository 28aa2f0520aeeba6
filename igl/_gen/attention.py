"""Attention with an online softmax.

Both products are computed transposed. A lane then belongs to one query throughout, and the scores
come out of the first product in the very lanes from which the second takes them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from llvmlite import ir

from igl._gen.builder import F32, I16, I32, Builder, IrValue
from igl._gen.config import batches
from igl._gen.loop import ValueGrid, emit_loop
from igl._gen.mfma import RUN, widest
from igl._gen.problems import Attention
from igl._gen.reduction import ReductionKind, combine, subgroup_reduce
from igl._gen.staging import StagedTile
from igl._gen.tensors import Matrix, Window, store_results


class AttentionEmitter:
    """The loop's state is a row of accumulators for each tile of queries, then a row with their
    running maxima, then one with each lane's part of their sums.
    """

    def __init__(self, builder: Builder, problem: Attention) -> None:
        config, size = builder.config, builder.mfma.element_bytes
        self._builder, self._problem = builder, problem
        self._head, group = builder.workgroup.digits((batches(problem), *config.m.workgroups))
        self._m, self._n = Window(config.m, group), Window(config.n, builder.index(0))
        self._first_query = builder.wave * (config.m.tiles[0] * builder.mfma.size)
        pitch = problem.head_dim * size
        k, v = (
            Matrix(builder.buffer(argument, problem.keys * pitch, self._head), self._n, size, pitch)
            for argument in (1, 2)
        )
        self._k_tile = StagedTile(builder, "k_tile", config.copies[0], k, rows_move=True)
        self._v_tile = StagedTile(builder, "v_tile", config.copies[1], v)
        self._fragment = builder.mfma.fragment(config.n.size)
        self._depths = range(0, config.n.size, self._fragment * builder.mfma.groups)
        self._queries = {depth: self._load_queries(depth) for depth in self._depths}

    def emit(self) -> None:
        builder, problem = self._builder, self._problem
        (rows,), (columns,) = builder.config.m.tiles, builder.config.n.tiles
        state = [[builder.zero_accumulator()] * columns for _ in range(rows)]
        state += [[F32(-math.inf)] * rows, [F32(0)] * rows]
        emit_loop(builder, (self._k_tile, self._v_tile), state, self._compute)
        *outputs, _, sums = state
        results = []
        for tiles, part in zip(outputs, sums, strict=True):
            inverse = builder.call("llvm.amdgcn.rcp.f32", F32, self._across_lanes("add", part))
            results.append([self._scaled(tile, inverse) for tile in tiles])
        buffer = builder.buffer(3, problem.queries * problem.head_dim * 4, self._head)
        first_row, first_column = (self._m, self._first_query), (self._n, builder.index(0))
        store_results(builder, buffer, first_row, first_column, results)

    def _load_queries(self, depth: int) -> list[list[IrValue]]:
        """No other wave needs these, so they go straight to registers."""
        builder, problem, mfma = self._builder, self._problem, self._builder.mfma
        size, fragments = mfma.element_bytes, []
        buffer = builder.buffer(0, problem.queries * problem.head_dim * size, self._head)
        q = Matrix(buffer, self._m, problem.head_dim * size, size)
        count = min(self._fragment, widest(problem.head_dim, size))
        for tile in range(builder.config.m.tiles[0]):
            line = q.line(self._first_query + builder.lane_row + tile * mfma.size, ())
            loads = []
            for start in range(depth, depth + self._fragment, count):
                local = builder.lane_group * self._fragment + start
                column, inside = self._n.column(local, depth + self._depths.step)
                offset, uniform = q.offsets(line, builder.index(0), column)
                loads.append(builder.load(buffer, offset.only_if(inside), uniform, count))
            fragments.append(builder.operands(builder.join(loads, count)))
        return fragments

    def _compute(self, state: ValueGrid, ragged: bool) -> None:
        builder = self._builder
        *outputs, maxima, sums = state
        weights = []
        for row, scores in enumerate(self._scores(ragged)):
            maximum = self._across_lanes("max", self._fold("max", [maxima[row], *scores]))
            decay, exponentials = self._exponentials(maxima[row], maximum, scores)
            maxima[row] = maximum
            sums[row] = self._fma(sums[row], decay, self._fold("add", exponentials))
            outputs[row][:] = [builder.vector(self._scaled(tile, decay)) for tile in outputs[row]]
            weights.append(exponentials)
        for run, key in enumerate(self._run_starts()):
            values = self._v_tile.fragments(builder.index(0), len(outputs[0]), key, RUN)
            runs = [[self._narrow(weight) for weight in row[run * RUN :][:RUN]] for row in weights]
            builder.multiply(values, [builder.operands(builder.vector(r)) for r in runs], outputs)

    def _run_starts(self) -> range:
        """The key of a tile at which each run of scores in lane group 0 starts."""
        return range(0, self._builder.config.depth, self._builder.mfma.run_starts.step)

    def _scores(self, ragged: bool) -> ValueGrid:
        """Return the lane's scores for each tile of queries. A padding key scores -inf."""
        builder, config = self._builder, self._builder.config
        count = config.depth // builder.mfma.size
        tiles = [[builder.zero_accumulator()] * count for _ in range(config.m.tiles[0])]
        for depth in self._depths:
            keys = self._k_tile.fragments(builder.index(0), count, depth, self._fragment)
            builder.multiply(keys, self._queries[depth], tiles)
        scores = [[score for tile in row for score in builder.elements(tile)] for row in tiles]
        if not ragged:
            return scores
        real = [
            (builder.lane_group * RUN + start + step).below(config.k % config.depth)
            for start in self._run_starts()
            for step in range(RUN)
        ]
        select, lowest = builder.ir.select, F32(-math.inf)
        return [[select(*pair, lowest) for pair in zip(real, row, strict=True)] for row in scores]

    def _exponentials(
        self, old: IrValue, new: IrValue, scores: list[IrValue]
    ) -> tuple[IrValue, list[IrValue]]:
        """Return the factor that carries earlier sums over to a new maximum, and the weights."""
        builder = self._builder
        scale = math.log2(math.e) / math.sqrt(self._problem.head_dim)
        shift = builder.ir.fmul(new, F32(-scale))
        # Earlier weights were shifted by the rounded product, so the decay must undo just that.
        powers = [builder.ir.fadd(builder.ir.fmul(old, F32(scale)), shift)]
        powers += [self._fma(score, F32(scale), shift) for score in scores]
        decay, *weights = (builder.call("llvm.amdgcn.exp2.f32", F32, power) for power in powers)
        return decay, weights

    def _narrow(self, weight: IrValue) -> IrValue:
        builder = self._builder.ir
        if self._problem.dtype == "f16":
            return builder.bitcast(builder.fptrunc(weight, ir.HalfType()), I16)
        if self._problem.dtype == "bf16":
            # Neither CPU converts to bf16. A weight is finite, so adding half a unit rounds it.
            bits = builder.add(builder.bitcast(weight, I32), I32(0x8000))
            return builder.trunc(builder.lshr(bits, I32(16)), I16)
        return weight

    def _scaled(self, tile: IrValue, factor: IrValue) -> list[IrValue]:
        """One element at a time, since a packed f32 multiply cannot overlap an MFMA."""
        return [self._builder.ir.fmul(element, factor) for element in self._builder.elements(tile)]

    def _fma(self, a: IrValue, b: IrValue, c: IrValue) -> IrValue:
        return self._builder.call("llvm.fma.f32", F32, a, b, c)

    def _fold(self, kind: ReductionKind, values: Sequence[IrValue]) -> IrValue:
        return functools.reduce(functools.partial(combine, self._builder.ir, kind), values)

    def _across_lanes(self, kind: ReductionKind, value: IrValue) -> IrValue:
        return subgroup_reduce(self._builder.ir, kind, value, *self._builder.mfma.column_cluster)
