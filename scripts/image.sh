#!/usr/bin/env bash
# image.sh [OPTION...]: builds the image "convlane" with those options of `buildah build`, then
# starts its server, on loopback and a free port, and sends it frames.
# shellcheck source=scripts/strict.sh
source "$(dirname "${BASH_SOURCE[0]}")/strict.sh"
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The OCI format has no health check.
buildah build --format docker --tag convlane "$@" .
buildah images convlane
container=$(buildah from --pull-never localhost/convlane)
trap 'buildah rm "$container" >/dev/null' EXIT

buildah run "$container" -- bash -eus <<'END'
coproc SERVER { exec convlane-server --host 127.0.0.1 --port 0 --http-port 0 --metrics-port 0; }
pid=$SERVER_PID
trap 'kill "$pid" && wait "$pid"' EXIT
read -r ready <&"${SERVER[0]}"
echo "$ready, as user $UID"
[[ $ready =~ grpc=([^ ]+) ]]
convlane load --server "${BASH_REMATCH[1]}" --op "maxpool --kernel 5" --duration 1 --max-loss 0
END
