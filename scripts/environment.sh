# shellcheck shell=bash
# Makes and enters the conda environment of environment.yml. Sourced, with $root set to the checkout.
: "${root:?}"

readonly micromamba_releases=https://github.com/mamba-org/micromamba-releases/releases
readonly micromamba_version=2.3.3-0
readonly micromamba_sha256=9496f94a8b78c536573c93d946ec9bba74bd9ff79ee55aaa4b546e30db8f511b

# Prints the path of micromamba, mamba or conda. With none installed, fetches micromamba.
package_manager() {
  local fetched=$root/.tools/micromamba name
  for name in micromamba mamba conda "$fetched"; do
    type -P "$name" && return
  done
  echo "Fetching micromamba $micromamba_version into .tools/" >&2
  if curl --fail --silent --show-error --location --create-dirs --output "$fetched.part" \
    "$micromamba_releases/download/$micromamba_version/micromamba-linux-64" &&
    sha256sum --check --quiet <<<"$micromamba_sha256  $fetched.part" >&2; then
    chmod +x "$fetched.part" && mv "$fetched.part" "$fetched" && echo "$fetched"
  else
    echo "Put micromamba ($micromamba_releases), mamba or conda on the PATH, and try again." >&2
    return 1
  fi
}

# Shows a command's output only if it fails. micromamba's own --quiet hides its errors too.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  ((status == 0)) || printf '%s\n%s failed with exit status %s\n' "$output" "$*" $status >&2
  ((status == 0)) || exit $status
}

# packages cpu|cuda|all: prints that much of environment.yml.
packages() {
  local without=
  [[ $1 == all ]] || without+='/^ *# Tests and linters$/,/^$/d;'
  [[ $1 != cpu ]] || without+='/^ *# CUDA$/,/^$/d;'
  sed "$without" "$root/environment.yml"
}

# install_list PREFIX NAME TEXT: installs an environment file's text, unless the prefix has kept the
# same text under that name.
install_list() {
  local prefix=$1 kept=$1/environment-$2.yml text=$3 manager list verb=create
  if cmp -s - "$kept" <<<"$text"; then return; fi
  manager=$(package_manager)
  [[ ! -d $prefix/conda-meta ]] || verb=update
  echo "Installing packages into $prefix" >&2
  list=$(mktemp -d)/environment.yml
  echo "$text" >"$list"
  # Compiling needs no driver, but the solver refuses CUDA 13 if it is shown an older one.
  CONDA_OVERRIDE_CUDA='' CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true PIP_ROOT_USER_ACTION=ignore \
    quietly "$manager" env "$verb" --prefix "$prefix" --file "$list"
  mv "$list" "$kept"
  rmdir "${list%/*}"
}

# install_packages PREFIX cpu|cuda|all: the prefix only ever grows.
install_packages() {
  local prefix=$1 part=$2
  if [[ $part == cpu && -f $prefix/environment-cuda.yml ]]; then part=cuda; fi
  if [[ -f $prefix/environment-all.yml ]]; then part=all; fi
  install_list "$prefix" "$part" "$(packages "$part")"
}

# Puts the programs of environment-deploy.yml on the PATH.
add_deploy_tools() {
  install_list "$root/.tools/deploy" deploy "$(<"$root/environment-deploy.yml")"
  PATH=$root/.tools/deploy/bin:$PATH
}

# enter_environment cpu|cuda|all. An environment named by CONVLANE_ENV is used as it is.
enter_environment() {
  local prefix=${CONVLANE_ENV:-$root/.env} script
  [[ -n ${CONVLANE_ENV:-} ]] || install_packages "$prefix" "$1"
  [[ ${CONDA_PREFIX:-} != "$prefix" ]] || return 0
  export CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH
  set +u # The packages' scripts read unset variables, and end with whatever status.
  for script in "$prefix"/etc/conda/activate.d/*.sh; do
    # shellcheck source=/dev/null
    source "$script" || true
  done
  set -u
}
