# shellcheck shell=bash
# Installs Triton's perf_analyzer, for the protocol's tests. Sourced after environment.sh.
#
# Its wheel needs glibc 2.38, which many systems lack, so it cannot stand in environment.yml. It gets
# a C library of its own.

install_perf_analyzer() {
  local home=$CONDA_PREFIX/opt/perf_analyzer launcher=$CONDA_PREFIX/bin/perf_analyzer
  local scratch manager
  [[ ! -x $launcher ]] || return 0
  echo "Installing perf_analyzer into $home" >&2
  python -m pip install --quiet --root-user-action=ignore --no-deps --upgrade --target "$home" \
    --platform manylinux_2_38_x86_64 perf-analyzer==2.60.0
  scratch=$(mktemp -d)
  manager=$(package_manager)
  quietly "$manager" create --yes --prefix "$scratch/glibc" --channel conda-forge \
    sysroot_linux-64=2.39
  cp "$scratch"/glibc/*/sysroot/lib64/{ld-linux-x86-64.so.2,lib{c,m,dl,pthread,rt}.so.?} "$home"
  rm -r "$scratch"
  chmod +x "$home/perf_analyzer/bin/perf_analyzer"
  printf '#!/usr/bin/env bash\nexec %q --library-path %q %q "$@"\n' "$home/ld-linux-x86-64.so.2" \
    "$home:$CONDA_PREFIX/lib" "$home/perf_analyzer/bin/perf_analyzer" >"$launcher"
  chmod +x "$launcher"
}
