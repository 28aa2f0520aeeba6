"""Fuzzes igl's readers, and schedules random regions: `python -m tests.fuzz`.

Each input must give a result or an error that names its file, in time and under a cap on memory.
"""

import base64
import itertools
import json
import random
import re
import resource
import signal
import tempfile
import time
import traceback
import zlib
from collections import Counter
from functools import cache
from pathlib import Path

import click
from click.testing import CliRunner

import igl
from igl._base.jit import waiting_for_code
from igl._frontends.cli import cli
from igl._store import folder as store_folder
from igl._store.edits import Edit, with_edits
from igl._store.listing import Listing
from igl._store.result import Result, Verdict
from tests import made_up_traces, random_mir

FIXTURES = Path(__file__).parents[1] / "fixtures"
SECONDS, BYTES = 20, 4 << 30  # For one input, of the CPU's time; for the whole process.
ALPHABET = b" \t\n,:;.=%$!#&*-|/\\'\"`()[]{}<>0019aZ_\x00\x1b\xc3\xff"
NUMBERS = (*b"0 -1 1 63 255 256 1024 65536 4294967296 0x7fffffff 1e999 NaN".split(), b"9" * 5000)
VALUES = (None, True, -1, 0, 1.5, 1 << 70, 10**400, float("inf"), "", "x", [], {}, [[]], [0, "a"])


def mutate_bytes(rng, data):
    mutant = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(mutant) or 1), rng.randrange(len(data))
        new = rng.choice([b"", bytes([rng.choice(ALPHABET)]), data[other : other + 12]])
        mutant[at : at + rng.choice([0, 1, 1, 1, 8])] = new
    return bytes(mutant)


def mutate(rng, data):
    """Change bytes, lines, words or numbers. The last three mostly leave the text readable."""
    pattern = rng.choice([None, rb".*\n", rb"[%$.\w]+", rb"[%$.\w]+", rb"\d+"])
    if not pattern:
        return mutate_bytes(rng, data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        if found := list(re.finditer(pattern, data)):
            one, other = rng.choice(found), rng.choice(found)
            new = rng.choice(NUMBERS if pattern == rb"\d+" else [b"", other[0], other[0] + one[0]])
            data = data[: one.start()] + new + data[one.end() :]
    return data


def mutate_json(rng, value):
    if not isinstance(value, list | dict) or not value or rng.random() < 0.15:
        return rng.choice(VALUES)
    value, key = value.copy(), rng.choice([*(value if type(value) is dict else range(len(value)))])
    value[key] = mutate_json(rng, value[key])
    if rng.random() < 0.1:
        del value[key]
    return value


@cache
def mir_samples():
    paths = [*sorted(FIXTURES.glob("traps/*.mir")), *sorted(FIXTURES.glob("compiled/*.mir"))]
    paths += sorted(FIXTURES.glob("golden/gemm*.mir"))
    return [path.read_bytes() for path in paths]


@cache
def assembly_samples():
    names = ("golden/gemm_gfx90a.ll", "golden/attention_gfx942.ll", "compiled/asm.ll")
    return [igl.compile(FIXTURES / name).data for name in names]


def fuzz_mir(rng, folder):
    generated = random_mir.module([rng.getrandbits(32)], steps=12).encode()
    path = folder / "in.mir"
    path.write_bytes(mutate(rng, rng.choice([generated, rng.choice(mir_samples())])))
    program = igl.read(path, cpu="gfx942")
    if rng.random() < 0.2:
        igl.explain(program, final=False).text()
    igl.schedule(program, rng.choice([None, None, "iglp0", "exp-mfma"]))


def fuzz_assembly(rng, folder):
    path = folder / "in.s"
    path.write_bytes(mutate(rng, rng.choice(assembly_samples())))
    Listing(path.read_text(errors="replace"))
    rng.choice([igl.verify, igl.verify, igl.simulate])(path, cpu="gfx942")


def expression(rng, depth):
    if depth <= 0:
        return rng.choice(["0", "7", "nodes", "n", "count(MFMA)", "bytes(DS | VMEM)", "9" * 18])
    forms = ["({} + {})", "{} * {}", "{} / {}", "{} % {}", "-{}", "not {}", "{} < {} <= {}"]
    forms += ["min({}, {})", "ceil_div({}, {})", "({} if {} else {})", "{} and {}", "n[{}]"]
    form = rng.choice(forms)
    return form.format(
        *(expression(rng, depth - rng.randint(1, 4)) for _ in range(form.count("{")))
    )


def fuzz_expressions(rng, folder):
    size, repeat = (expression(rng, rng.randint(0, 7)).encode() for _ in range(2))
    size = mutate(rng, size) if rng.random() < 0.4 else size
    text = b'params: {n: 3}\ngroups:\n- repeat: "%s"\n  groups: [{mask: MFMA, size: "%s"}]\n'
    text %= (repeat if rng.random() < 0.3 else b"2", size)
    if rng.random() < 0.2:
        text = mutate(rng, rng.choice(igl.list_strategies()).text.encode())
    (folder / "in.yaml").write_bytes(text)
    igl.schedule(gemm(), folder / "in.yaml")


@cache
def gemm():
    return igl.read(FIXTURES / "golden" / "gemm_gfx90a.pre.mir")


def fuzz_traces(rng, folder):
    if rng.random() < 0.3:
        trace = path = made_up_traces.write_stats(folder / "in.csv")
    else:
        trace = made_up_traces.write_trace(folder / "in", offsets=(0, 8))
        path = trace / rng.choice(["code.json", "filenames.json", "se0_sm1_sl0_wv0.json"])
    if path.suffix == ".json" and rng.random() < 0.5:
        path.write_text(json.dumps(mutate_json(rng, json.loads(path.read_text()))))
    else:
        path.write_bytes(mutate(rng, path.read_bytes()))
    igl.simulate(trace, cpu="gfx942").text()


def fuzz_store(rng, folder):
    """Half of the entries get the right check, so that the rest of the reader sees them."""
    listing, store = Listing(assembly_samples()[0].decode()), store_folder.Store(folder / "in")
    (kernel,), edits = listing.kernels, [Edit(3, 5, [("\ts_nop 0", 3), ("\ts_nop 1", None)])]
    store.put(kernel, Result(Verdict("assembly", None, 8.0, 9.0, 7.0), edits))
    path = store.path(kernel)
    if is_sealed := rng.random() < 0.5:
        data = json.loads(path.read_text())
        del data["check"]
        if rng.random() < 0.5:
            data["verdict"] = mutate_json(rng, data["verdict"])
        else:
            changed = json.dumps(mutate_json(rng, json.loads(json.dumps(edits))))
            data["edits"] = base64.b64encode(zlib.compress(changed.encode())).decode()
        path.write_text(json.dumps(data | {"check": store_folder._checksum(data)}))
    else:
        path.write_bytes(mutate(rng, path.read_bytes()))
    CliRunner().invoke(cli, ["summary", str(store.folder)], catch_exceptions=False)
    text = with_edits(listing, {kernel: store.get(kernel).edits})
    assert is_sealed or text == with_edits(listing, {kernel: edits})


def random_regions(rng, _):
    """Twenty random loops. `schedule` raises if the checker refuses an order."""
    first, cpu = rng.getrandbits(40), rng.choice(["gfx90a", "gfx942", "gfx950"])
    program = igl.parse(random_mir.module(range(first, first + 20), cpu, rng.randint(4, 40)))
    options = igl.Options(block=1) if (name := rng.choice([None, None, "iglp0"])) else None
    try:
        igl.schedule(program, name, options)
    except igl.IglError as error:
        raise AssertionError(error) from error


TARGETS = {
    "mir": fuzz_mir,
    "assembly": fuzz_assembly,
    "expressions": fuzz_expressions,
    "traces": fuzz_traces,
    "store": fuzz_store,
    "regions": random_regions,
}


class Hang(BaseException):
    pass


def _hang(*_):
    raise Hang


def attempt(target, seed):
    """Return "result" or "refused". Anything else raises."""
    before = signal.signal(signal.SIGVTALRM, _hang)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    try:
        with tempfile.TemporaryDirectory() as folder:
            try:
                TARGETS[target](random.Random(seed), Path(folder))
            except igl.IglError as error:
                assert error.span or folder in str(error), f"this has no place: {error}"
                return "refused"
        return "result"
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@click.command(help=__doc__)
@click.argument("targets", nargs=-1, type=click.Choice(list(TARGETS)))
@click.option("--seconds", default=60.0, help="Of the CPU's time, for each target.")
@click.option("--inputs", type=int, help="The most for each target.")
@click.option("--seed", default=0, help="Of the first input. Each next one has the next.")
def main(targets, seconds, inputs, seed):
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))
    places = set()
    for target in targets or TARGETS:
        outcomes, end = Counter(), time.process_time() + seconds
        for input_seed in itertools.islice(itertools.count(seed), inputs):
            if time.process_time() > end:
                break
            try:
                with waiting_for_code():
                    outcomes[attempt(target, input_seed)] += 1
            except (Exception, Hang) as error:
                outcomes["FAILED"] += 1
                frames = traceback.extract_tb(error.__traceback__)[-3:]
                place = " ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
                if (key := (place, re.sub(r"\S*[\d'%$]\S*", "", str(error))[:50])) not in places:
                    places.add(key)
                    click.echo(f"{target} --seed {input_seed}: {place}: {repr(error)[:300]}")
        click.echo(f"{target}: {dict(outcomes)}")
    raise SystemExit(bool(places))


if __name__ == "__main__":
    main()
