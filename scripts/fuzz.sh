#!/usr/bin/env bash
# fuzz.sh NAME SECONDS [OPTION...]: runs one fuzzer from its seeds. `./dev fuzz` calls this.
# shellcheck source=scripts/strict.sh
source "$(dirname "${BASH_SOURCE[0]}")/strict.sh"
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
name=$1 seconds=$2
mkdir -p "$root/build/asan/fuzz/$name/corpus"
cd "$root/build/asan/fuzz/$name"
python "$root/tests/fuzz/seeds.py" "$name"

time OMP_NUM_THREADS=1 "$root/build/asan/bin/fuzz-$name" -max_len=16384 -timeout=60 \
  -rss_limit_mb=3072 -malloc_limit_mb=1024 -entropic_scale_per_exec_time=1 -print_final_stats=1 -print_funcs=0 \
  -max_total_time="$seconds" "${@:3}" corpus seeds
