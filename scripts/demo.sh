#!/usr/bin/env bash
# demo.sh FOLDER [PICTURE or VIDEO]: starts a server on free ports and shows what the command can do.
# shellcheck source=scripts/strict.sh
source "$(dirname "${BASH_SOURCE[0]}")/strict.sh"
folder=$(realpath --canonicalize-missing --relative-base=. "$1")
picture=${2:-$folder/landscape.png}

show() {
  local word
  printf '\n$'
  for word; do
    if [[ $word =~ [^[:alnum:]_./,:=-] ]]; then printf ' %s' "${word@Q}"; else printf ' %s' "$word"; fi
  done
  echo
}
run() { show "$@" && "$@"; }

python "$(dirname "$0")/demo_files.py" "$folder"

server=(convlane-server --models "$folder/models" --port 0 --http-port 0 --metrics-port 0)
show "${server[@]}"
coproc SERVER { exec "${server[@]}" 2>"$folder/server.log"; }
pid=$SERVER_PID
trap '(($? == 0)) || cat "$folder/server.log" >&2; if kill "$pid" 2>/dev/null; then wait "$pid"; fi' EXIT
if ! read -r ready <&"${SERVER[0]}" || [[ ! $ready =~ grpc=([^ ]+).*http=([^ ]+) ]]; then
  echo "The server did not start." >&2
  exit 1
fi
echo "$ready"
export CONVLANE_SERVER=${BASH_REMATCH[1]}
http=${BASH_REMATCH[2]}

# FFmpeg reads a picture too, as the format image2 or NAME_pipe.
format=$(ffprobe -v quiet -show_entries format=format_name -of csv=p=0 "file:$picture" || true)
if [[ -n $format && $format != image2 && $format != *_pipe ]]; then
  video=$picture
  run convlane models
  infer=(convlane infer sketch "$video" --json -o "$folder/sketch.mp4")
  show "${infer[@]}"
  "${infer[@]}" >"$folder/sketch.jsonl"
  head -n 3 "$folder/sketch.jsonl"
  printf '... and so on, for %d frames.\n' "$(wc -l <"$folder/sketch.jsonl")"
  run convlane load sketch --input "$video" --cameras 1,2 --fps 5 --duration 2
  printf '\nPlay %s. docs/cameras.md goes on to cameras and tracking.\n' "$folder/sketch.mp4"
  exit
fi

run convlane chain "$picture" "filter --taps 1,2,1;2,4,2;1,2,1/16 --border reflect" \
  "maxpool --kernel 7" --steps -o "$folder/operations.png"
run convlane models
run convlane infer sketch "$picture" -o "$folder/sketch.png"
if type -P curl >/dev/null; then run curl --silent --noproxy '*' --data-binary "@$picture" "$http/v1/models/sketch"; fi
run convlane load sketch --size 320x240 --concurrency 1,4 --duration 1

printf '\nLook at %s and %s.\n' "$folder/operations.png" "$folder/sketch.png"
printf 'For the page at http://localhost:8000, run: ./dev run convlane-server --models %s --http-port 8000\n' "$folder/models"
