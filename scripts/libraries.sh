#!/usr/bin/env bash
# libraries.sh BINARY...: prints the environment's shared libraries that those binaries load, but
# for NVIDIA's. The C library and the driver belong to the machine that runs them.
# shellcheck source=scripts/strict.sh
source "$(dirname "${BASH_SOURCE[0]}")/strict.sh"
# media/video/ffmpeg.cc opens these while it runs, so no linker lists them.
opened=()
for name in avformat swscale; do
  opened+=("$CONDA_PREFIX/lib/$(patchelf --print-soname "$CONDA_PREFIX/lib/lib$name.so")")
done
{
  printf '%s\n' "${opened[@]}"
  ldd "$@" "${opened[@]}" | sed -n 's/^.* => \(.*\) (0x.*$/\1/p'
} | xargs -d '\n' realpath --no-symlinks |
  grep -F "$CONDA_PREFIX/" | grep -Ev '/lib(cuda|cudnn|cublas|nvrtc|nvjpeg)[^/]*$' | sort -u
