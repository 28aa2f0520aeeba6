#!/bin/sh
# Rewrites the tables in igl/_target/data from LLVM, for each GPU that has a .toml file there.
# Needs a C++ compiler, and LLVM 22's headers and static libraries (Debian's llvm-22-dev,
# or conda-forge's llvmdev with its clangxx as CXX).
set -eu
cd "$(dirname "$0")/../.."
config=${LLVM_CONFIG:-llvm-config-22}
data=igl/_target/data
out=build/target_facts
cpus=$(basename -s .toml "$data"/*.toml)

mkdir -p "$out"
"${CXX:-c++}" -w $("$config" --cxxflags) tools/target_facts/dump.cpp -o "$out/dump" \
    $("$config" --link-static --ldflags --libs amdgpucodegen) -l:libz.so.1 -l:libzstd.so.1
for table in opcodes registers classes subregisters; do
    "$out/dump" $table $cpus > "$out/$table.tsv"
done
"${PYTHON:-python3}" tools/target_facts/properties.py "$out/opcodes.tsv"
"${PYTHON:-python3}" tools/target_facts/syntax.py "$out" "$("$config" --bindir)/llvm-mc" $cpus
# igl finds a row by bisection.
for table in "$out"/*.tsv; do
    { head -n 1 "$table"; tail -n +2 "$table" | LC_ALL=C sort; } > "$data/${table##*/}"
done
