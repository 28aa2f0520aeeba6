"""An llvmlite builder that knows AMDGPU's intrinsics, and index arithmetic that folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from igl._gen.config import Config
from igl._gen.mfma import LANES
from igl._gen.problems import BUFFER_LIMIT, Shape

IrValue = Any  # llvmlite has no type annotations.
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, VOID = ir.FloatType(), ir.VoidType()
_GLOBAL, _LDS, _BUFFER = (ir.PointerType(addrspace=space) for space in (1, 3, 8))
_RAW_BUFFER_FLAGS = 0x27000  # The descriptor's last word: 32-bit data, with a range check.
_SALU, _MFMA = 0x4, 0x8
# Without these promises LLVM reserves registers for each of the inputs.
_UNUSED_INPUTS = (
    *("dispatch-id", "dispatch-ptr", "queue-ptr", "implicitarg-ptr", "lds-kernel-id"),
    *("completion-action", "default-queue", "heap-ptr", "hostcall-ptr", "multigrid-sync-arg"),
    *("flat-scratch-init", "workgroup-id-y", "workgroup-id-z", "workitem-id-y", "workitem-id-z"),
    *("cluster-id-x", "cluster-id-y", "cluster-id-z"),
)


@dataclass(frozen=True)
class Index:
    """An i32: `variable + constant`. The constant stays apart to become an immediate offset.

    Arithmetic wraps. Division is unsigned, and needs both parts and their sum below 2**31.
    """

    builder: Builder
    variable: IrValue = None
    constant: int = 0

    @property
    def value(self) -> IrValue:
        constant = ir.Constant(I32, (self.constant + (1 << 31)) % (1 << 32) - (1 << 31))
        if self.variable is None:
            return constant
        return self.builder.pure("add", self.variable, constant) if self.constant else self.variable

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.builder, self.variable, self.constant + other)
        parts = [index.variable for index in (self, other) if index.variable is not None]
        if len(parts) == 2:
            parts = [self.builder.pure("add", *parts)]
        return Index(self.builder, parts[0] if parts else None, self.constant + other.constant)

    def __mul__(self, factor: int) -> Index:
        return Index(self.builder, self._apply("mul", factor), self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        if self.variable is not None and self.constant % divisor:
            return Index(self.builder, self.value) // divisor
        return Index(self.builder, self._apply("udiv", divisor), self.constant // divisor)

    def __mod__(self, divisor: int) -> Index:
        if self.variable is not None and self.constant % divisor:
            return Index(self.builder, self.value) % divisor
        variable = None if divisor == 1 else self._apply("urem", divisor)
        return Index(self.builder, variable, self.constant % divisor)

    def _apply(self, operation: str, operand: int) -> IrValue:
        if self.variable is None or operand == 1:
            return self.variable
        return self.builder.pure(operation, self.variable, self.builder.index(operand).value)

    def digits(self, radices: Shape) -> list[Index]:
        """Split a number below the product of `radices`, the most significant digit first."""
        rest, digits = self, []
        for radix in reversed(radices[1:]):
            digits.append(rest % radix)
            rest //= radix
        return [rest if radices[0] > 1 else self.builder.index(0), *reversed(digits)]

    def below(self, limit: int) -> IrValue:
        """Compare as unsigned, so that a negative index is not below any limit."""
        return self.builder.ir.icmp_unsigned("<", self.value, ir.Constant(I32, limit))

    def only_if(self, conditions: Sequence[IrValue]) -> Index:
        """Return this offset, or one beyond every buffer: there loads give 0 and stores vanish."""
        if not conditions:
            return self
        builder, condition = self.builder, conditions[0]
        for other in conditions[1:]:
            condition = builder.pure("and_", condition, other)
        outside = builder.index(BUFFER_LIMIT)
        return Index(builder, builder.pure("select", condition, self.value, outside.value))


class _Attributes(ir.FunctionAttributes):  # type: ignore[misc]
    """llvmlite's own set refuses string attributes."""

    def add(self, name: str) -> None:
        set.add(self, name)


class Builder:
    """One kernel. Each of its blocks dominates the next, so any earlier value can be used."""

    def __init__(self, name: str, config: Config) -> None:
        self.config, self.mfma = config, config.mfma
        self.element = F32 if self.mfma.dtype == "f32" else I16
        self.module = ir.Module(name)
        self.module.triple = "amdgcn-amd-amdhsa"
        self.function = self._define(name)
        self.ir = ir.IRBuilder(self.function.append_basic_block("entry"))
        self._known: dict[tuple[str, ...], IrValue] = {}
        self.thread = Index(self, self.call("llvm.amdgcn.workitem.id.x", I32))
        self.workgroup = Index(self, self.call("llvm.amdgcn.workgroup.id.x", I32))
        self.wave, self.lane = self.thread // LANES, self.thread % LANES
        self.lane_group, self.lane_row = self.lane // self.mfma.size, self.lane % self.mfma.size

    def _define(self, name: str) -> IrValue:
        config = self.config
        names = list(config.problem.shapes)
        function = ir.Function(self.module, ir.FunctionType(VOID, [_GLOBAL] * len(names)), name)
        function.calling_convention = "amdgpu_kernel"
        for argument, argument_name in zip(function.args, names, strict=True):
            argument.name = argument_name
            argument.add_attribute("noalias")
        function.attributes = _Attributes(
            [
                "nounwind",
                f'"target-cpu"="{config.cpu}"',
                f'"amdgpu-flat-work-group-size"="{config.threads},{config.threads}"',
                '"uniform-work-group-size"="true"',
                *(f'"amdgpu-no-{name}"' for name in _UNUSED_INPUTS),
                *([] if config.uses_agprs else ['"amdgpu-agpr-alloc"="0"']),
            ]
        )
        return function

    def index(self, constant: int) -> Index:
        return Index(self, None, constant)

    def pure(self, operation: str, *operands: IrValue) -> IrValue:
        """Emit an operation without side effects, unless its result is already at hand."""
        key = (operation, *(operand.get_reference() for operand in operands))
        if key not in self._known:
            self._known[key] = getattr(self.ir, operation)(*operands)
        return self._known[key]

    def call(
        self, name: str, result: IrValue, *arguments: IrValue, flags: Sequence[str] = ()
    ) -> IrValue:
        return call(self.ir, name, result, *arguments, flags=flags)

    def barrier(self) -> None:
        self.ir.fence("release", "workgroup")
        self.call("llvm.amdgcn.s.barrier", VOID)
        self.ir.fence("acquire", "workgroup")

    def hold_vector_work(self) -> None:
        """Tell schedulers that only MFMAs and scalar instructions may cross this point."""
        self.call("llvm.amdgcn.sched.barrier", VOID, I32(_SALU | _MFMA))

    def buffer(self, argument: int, size: int, batch: Index) -> IrValue:
        """Return a descriptor of the `batch`th stretch of `size` bytes in an argument."""
        base = self.function.args[argument]
        if batch.variable is not None:
            offset = self.ir.mul(self.ir.zext(batch.value, I64), I64(size))
            base = self.ir.gep(base, [offset], source_etype=I8)
        name = "llvm.amdgcn.make.buffer.rsrc.p8.p1"
        return self.call(name, _BUFFER, base, I16(0), I64(size), I32(_RAW_BUFFER_FLAGS))

    def load(self, buffer: IrValue, offset: Index, uniform: Index, count: int) -> IrValue:
        """Load `count` elements as raw words. `uniform` adds an offset that costs no VALU work."""
        words = count * self.mfma.element_bytes // 4
        kind, suffix = (I32, "i32") if words else (I16, "i16")
        if words > 1:
            kind, suffix = ir.VectorType(I32, words), f"v{words}i32"
        name = f"llvm.amdgcn.raw.ptr.buffer.load.{suffix}"
        return self.call(name, kind, buffer, offset.value, uniform.value, I32(0))

    def store(self, buffer: IrValue, offset: Index, floats: Sequence[IrValue]) -> None:
        data, suffix = floats[0], "f32"
        if len(floats) > 1:
            data, suffix = self.vector(floats), f"v{len(floats)}f32"
        name = f"llvm.amdgcn.raw.ptr.buffer.store.{suffix}"
        self.call(name, VOID, data, buffer, offset.value, I32(0), I32(0))

    def allocate_lds(self, name: str, size: int) -> IrValue:
        variable = ir.GlobalVariable(self.module, ir.ArrayType(I8, size), name, addrspace=3)
        variable.linkage, variable.align, variable.type = "internal", 16, _LDS
        variable.initializer = ir.Constant(variable.value_type, ir.Undefined)
        return variable

    def lds_address(self, variable: IrValue, offset: Index) -> IrValue:
        for part in (offset.variable, I32(offset.constant) if offset.constant else None):
            if part is not None:
                variable = self.ir.gep(variable, [part], inbounds=True, source_etype=I8)
        return variable

    def vector(self, elements: Sequence[IrValue]) -> IrValue:
        result = ir.Constant(ir.VectorType(elements[0].type, len(elements)), ir.Undefined)
        for position, element in enumerate(elements):
            result = self.ir.insert_element(result, element, I32(position))
        return result

    def elements(self, vector: IrValue) -> list[IrValue]:
        return [self.ir.extract_element(vector, I32(i)) for i in range(vector.type.count)]

    def typed(self, raw: IrValue, count: int) -> IrValue:
        """View what `load` returned as a vector of elements."""
        return self.ir.bitcast(raw, ir.VectorType(self.element, count))

    def join(self, loaded: Sequence[IrValue], count: int) -> IrValue:
        """Make one vector of several loads of `count` elements each."""
        vectors = [self.typed(raw, count) for raw in loaded]
        if len(vectors) == 1:
            return vectors[0]
        return self.vector([element for vector in vectors for element in self.elements(vector)])

    def operands(self, fragment: IrValue) -> list[IrValue]:
        """Cut a vector of elements into the operands of successive MFMAs."""
        if self.mfma.dtype == "f32":
            return self.elements(fragment)
        count, step = fragment.type.count, self.mfma.per_lane
        if self.mfma.dtype == "f16":
            fragment = self.ir.bitcast(fragment, ir.VectorType(ir.HalfType(), count))
        if count == step:
            return [fragment]
        mask = ir.VectorType(I32, step)
        return [
            self.ir.shuffle_vector(fragment, fragment, mask(list(range(start, start + step))))
            for start in range(0, count, step)
        ]

    def zero_accumulator(self) -> IrValue:
        return ir.Constant(ir.VectorType(F32, self.mfma.results), None)

    def carried_zero(self) -> IrValue:
        """Return a zero accumulator for the loop to carry.

        LLVM splits a vector phi that starts from a constant, and with AGPRs it then copies each
        piece through a VGPR in every iteration. It leaves an MFMA's result whole.
        """
        accumulators = [[self.zero_accumulator()]]
        if self.config.uses_agprs:
            zeros = [self.operands(ir.VectorType(self.element, self.mfma.per_lane)(None))]
            self.multiply(zeros, zeros, accumulators)
        return accumulators[0][0]

    def multiply(
        self,
        firsts: Sequence[Sequence[IrValue]],
        seconds: Sequence[Sequence[IrValue]],
        accumulators: list[list[IrValue]],
    ) -> None:
        """Add the product of each pair of fragments to `accumulators[second][first]`.

        The steps along k are outermost, which keeps MFMAs on one accumulator far apart.
        """
        for step in range(len(firsts[0])):
            for row, second in zip(accumulators, seconds, strict=True):
                for column, first in enumerate(firsts):
                    inputs = first[step], second[step], row[column], I32(0), I32(0), I32(0)
                    row[column] = self.call(self.mfma.intrinsic, row[column].type, *inputs)


def call(
    builder: IrValue, name: str, result: IrValue, *arguments: IrValue, flags: Sequence[str] = ()
) -> IrValue:
    """Call a function, and declare it if this is its first use."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, arguments, fastmath=flags)
