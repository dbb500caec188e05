#!/usr/bin/env bash
# lint.sh [FILE...]: runs every linter, even after one fails. `./dev lint` calls this.
# shellcheck source=scripts/strict.sh
source "$(dirname "${BASH_SOURCE[0]}")/strict.sh"
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

if (($#)); then
  files=$(realpath -e --relative-to="$root" -- "$@")
else
  files=$(git -C "$root" ls-files --cached --others --exclude-standard |
    grep -vxFf <(git -C "$root" ls-files --deleted))
fi
cd "$root"
failed=()

# check PATTERN XARGS...: runs a linter on the files whose paths match.
check() {
  local matching
  matching=$(grep -P "$1" <<<"$files") || return 0
  xargs -d '\n' "${@:2}" <<<"$matching" || failed+=("$(printf '%s\n' "${@:2}" | grep -m1 -v '^-')")
}

tidy=("-P$(nproc)" -n1 clang-tidy --quiet --extra-arg=-Wno-error)
tidy+=("--extra-arg=-idirafter$("$CXX" -print-file-name=include)") # Only GCC has an omp.h.
clang_flags=(--target=x86_64-conda-linux-gnu -std=c++20 -DNDEBUG
  -DABSL_DEFINE_UNQUALIFIED_STATUS_MACROS=1 "-isystem$CONDA_PREFIX/include")
# clang cannot read nvcc's options. Its CUDA prelude includes a cuRAND header that we never use.
cuda=$CONDA_PREFIX/targets/x86_64-linux
mkdir -p build/lint
touch build/lint/curand_mtgp32_kernel.h
printf '%s\n' >build/lint/compile_flags.txt "${clang_flags[@]}" -xcuda --cuda-device-only \
  --cuda-gpu-arch=sm_90a -nocudalib -Wno-unknown-cuda-version "--cuda-path=$cuda" "-I$root" \
  "--sysroot=$CONDA_PREFIX/x86_64-conda-linux-gnu/sysroot" \
  "-isystem$cuda/include/cccl" "-isystem$root/build/lint"
# Parsing the common headers once saves about a third of clang-tidy's time. Sources differ from the
# result in options and macros that mean nothing to a linter.
if grep -q '\.cc$' <<<"$files"; then
  clang++-22 -xc++-header "${clang_flags[@]}" -O2 -pthread -fpch-instantiate-templates \
    cmake/precompiled.h -o build/lint/precompiled.pch
fi
precompiled=(--extra-arg={-include-pch,"$root/build/lint/precompiled.pch",-Xclang,-fno-validate-pch})
precompiled+=(--extra-arg=-Wno-macro-redefined)

check '\.(h|cc|cuh|cu)$' clang-format --dry-run --Werror
check '\.py$' ruff format --check --quiet
check '\.py$' ruff check --quiet
check '^(?!tests/).*\.py$' mypy --no-error-summary
check '\.sh$|^dev$|^\.ci/run$' shellcheck --external-sources
check '^Dockerfile$' hadolint
check '\.cc$' "${tidy[@]}" "${precompiled[@]}" -p build
check '\.cu$' "${tidy[@]}" -p build/lint

if ((${#failed[@]})); then
  echo "lint failed: ${failed[*]}" >&2
  exit 1
fi
echo "lint passed"
