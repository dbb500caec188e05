# shellcheck shell=bash
# Tells whether this machine has a GPU that convlane can use. Sourced.

readonly oldest_driver=580 oldest_capability=75

# Succeeds if it has. A GPU that is there but of no use is explained on standard error.
has_usable_gpu() {
  local answer driver capability name problem
  type -P nvidia-smi >/dev/null || return 1
  # The driver is asked for alone, since old ones do not know the field compute_cap.
  if ! answer=$(ask_gpu driver_version); then
    problem="nvidia-smi fails: $answer"
  elif driver=${answer%%$'\n'*} && [[ $driver =~ ^[0-9]+ ]] && ((BASH_REMATCH < oldest_driver)); then
    problem="NVIDIA's driver is version $driver, and CUDA 13 needs $oldest_driver or newer"
  else
    while IFS=', ' read -r capability name; do
      [[ $capability =~ ^[0-9]+\.[0-9]$ ]] && ((${capability/./} < oldest_capability)) || return 0
      problem="the $name has compute capability $capability, and CUDA 13 needs 7.5 or newer"
    done <<<"$(ask_gpu compute_cap,name)"
  fi
  echo "convlane will run on the CPU, because $problem" >&2
  return 1
}

ask_gpu() { nvidia-smi --query-gpu="$1" --format=csv,noheader 2>&1; }
