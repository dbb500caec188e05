# shellcheck shell=bash
# Ends the script at its first failing command, and names that command, for some fail in silence.
# Sourced.

report_failure() {
  # A subshell's failure comes up again in its parent, if it matters.
  ((BASH_SUBSHELL > 0)) || echo "${BASH_SOURCE[1]##*/}, line $2: exit status $1 from: $3" >&2
}
set -Eeuo pipefail
trap 'report_failure $? $LINENO "$BASH_COMMAND"' ERR
