#!/usr/bin/env bash
# bundle.sh BUILD ARCHIVE: packs the programs in BUILD as bin/, their libraries as lib/, and
# those libraries' licences as licences/.
#
# Zstandard frames can be joined, and so can tar members. Each library is therefore compressed hard
# once and kept, and only our own binaries are compressed on every run.
# shellcheck source=scripts/strict.sh
source "$(dirname "${BASH_SOURCE[0]}")/strict.sh"
shopt -s nullglob
build=$1 archive=$2
cache=$CONDA_PREFIX/var/cache/convlane-bundle
staging=$(mktemp -d)
trap 'rm -r "$staging"' EXIT
mkdir -p "$cache" "$staging"/{bin,lib}
tar=(tar --create --owner=0 --group=0 --dereference)

binaries=("$build"/bin/* "$build"/lib/*.so)
if ((${#binaries[@]} == 0)); then
  echo "Nothing is built yet: run ./dev build first." >&2
  exit 1
fi

listing=$("$(dirname "$0")/libraries.sh" "${binaries[@]}")
mapfile -t libraries <<<"$listing"
parts=()
for library in "${libraries[@]}"; do
  part=$cache/${library##*/}-$(stat --dereference --format=%s-%Y "$library").zst
  if [[ ! -f $part ]]; then
    x86_64-conda-linux-gnu-strip --strip-unneeded -o "$staging/lib/${library##*/}" "$library"
    # Less the two empty blocks that would end the archive.
    "${tar[@]}" --blocking-factor=1 -C "$staging" "lib/${library##*/}" | head --bytes=-1024 |
      zstd -q -19 --long -T0 >"$part.$$"
    mv "$part.$$" "$part"
    rm "$staging/lib/${library##*/}"
  fi
  parts+=("$part")
done

cp "$build"/lib/*.ttf "$staging/lib"

# These are compiled into the programs; the last only where there is CUDA.
built_in=("$CONDA_PREFIX"/{include/{CLI/CLI,boost/beast,nlohmann/json}.hpp,targets/*/lib/libcudart_static*.a})
python "$(dirname "$0")/licences.py" "$staging/licences" "${libraries[@]}" "${built_in[@]}" \
  "$CONDA_PREFIX/fonts/DejaVuSans.ttf"

for binary in "${binaries[@]}"; do
  copy=$staging/${binary#"$build"/}
  x86_64-conda-linux-gnu-strip --strip-unneeded -o "$copy" "$binary"
  # Otherwise it would look first where the environment was, on any machine.
  patchelf --force-rpath --set-rpath "\$ORIGIN/../lib" "$copy"
done
# The long window finds the kernels that every program repeats.
"${tar[@]}" -C "$staging" bin lib licences | zstd -q -9 --long -T0 | cat "${parts[@]}" - >"$archive"
echo "$archive: ${#binaries[@]} binaries, ${#parts[@]} libraries, $(du -m "$archive" | cut -f1) MB"
