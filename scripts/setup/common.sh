# shellcheck shell=bash
# Set-up shared by the scripts: conda-forge environments and the build. Source it; it runs nothing.
# Everything it prints goes to standard error, so a script's results stay clean.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
deps=${XLAUNCH_DEPS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/xlaunch/deps}
[[ $deps == /* ]] || deps=$PWD/$deps
pin=

say() { printf 'xlaunch: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment at the top of the running script, and ends it.
show_usage() {
  sed -n '2,/^[^#]/ s/^# \?//p' "$0"
  exit 0
}

project_version() { sed -n 's/^project(xlaunch VERSION \([0-9.]*\).*/\1/p' "$root/CMakeLists.txt"; }

# run_logged LOG COMMAND...: runs quietly, and shows the end of the log if the command fails.
run_logged() {
  local log=$1
  shift
  "$@" >>"$log" 2>&1 && return
  tail -n 40 "$log" >&2
  die "that step failed; the whole log is in $log"
}

# Holds a lock on descriptor 9 until the calling subshell ends. Some cluster file systems have no
# locks; set-up still works there, for one caller at a time.
lock() {
  exec 9>"$1"
  flock 9 2>/dev/null || say "cannot lock $1; do not run two set-ups at once"
}

find_conda() {
  local tool
  for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    [[ -n $tool ]] && type -P "$tool" && return
  done
  return 1
}

create_with_rattler() {
  local prefix=$1 log=$2 rattler=$deps/rattler
  shift 2
  if ! python3 -m pip --version >/dev/null 2>&1; then
    say "found no micromamba, mamba or conda, and no Python with pip to fetch one. Install one with:"
    # shellcheck disable=SC2016  # the user's shell expands it
    printf '  %s\n' '"${SHELL}" <(curl -L https://micro.mamba.pm/install.sh)' >&2
    exit 1
  fi
  say "found no micromamba, mamba or conda; using py-rattler from PyPI"
  run_logged "$log" python3 -m pip install --upgrade --target "$rattler" 'py-rattler==0.30.*'
  run_logged "$log" env PYTHONPATH="$rattler" python3 "$root/scripts/setup/rattler_create.py" "$prefix" "$@"
}

# Prints the dependencies of the named environment files. Of two for one package, the later counts.
specs_of() {
  local name
  for name; do
    sed -n '/^dependencies:/,$ s/^  - //p' "$root/scripts/setup/$name.yml"
  done | tac | awk -F= '!seen[$1]++' | tac
}

# install_packages PREFIX SPEC...: a new conda environment, with its log in PREFIX.log.
install_packages() {
  local prefix=$1 log=$1.log conda cuda
  shift
  rm -rf "$prefix" "$log"
  # The solver would otherwise refuse CUDA packages on a machine without a driver.
  cuda=$(printf '%s\n' "$@" | awk -F= '$1 == "cuda-version" { print $2 }')
  [[ -z $cuda ]] || export CONDA_OVERRIDE_CUDA=$cuda
  if ! conda=$(find_conda); then
    create_with_rattler "$prefix" "$log" "$@"
  else
    # Specs go on the command line because only there do all three tools ignore the user's channels.
    run_logged "$log" "$conda" create --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
  fi
}

create_environment() {
  local prefix=$1 specs
  shift
  say "installing the $* environment into $prefix (once; a few minutes)"
  mapfile -t specs < <(specs_of "$@")
  install_packages "$prefix" "${specs[@]}"
  if [[ -f $root/scripts/setup/$1.txt ]]; then
    run_logged "$prefix.log" "$prefix/bin/python" -m pip install --requirement "$root/scripts/setup/$1.txt" ${pin:+"$pin"}
  fi
  touch "$prefix/.complete"
}

# environment NAME [OVERLAY]: prints the prefix of scripts/setup/NAME.yml, installing it if need be.
# The prefix is named after the files' content, so clones share it and an edit gets a new one.
# With `pin` set, as in `pin=torch==2.11.0 environment NAME`, pip installs that beside NAME.txt.
environment() {
  local name digest prefix
  digest=$(for name; do cat "$root/scripts/setup/$name".*; done | sha256sum)
  prefix=$deps/$1${2:+-$2}${pin:+-${pin/==/-}}-${digest:0:10}
  if [[ ! -f $prefix/.complete ]]; then
    mkdir -p "$deps" || die "cannot create $deps; set XLAUNCH_DEPS_DIR to a folder with 6 GB free"
    (
      lock "$prefix.lock"
      [[ -f $prefix/.complete ]] || create_environment "$prefix" "$@"
    ) || exit
  fi
  printf '%s\n' "$prefix"
}

# Prints the overlay that this machine's GPUs need, cuda12 or cuda13, or nothing for the CPU.
cuda_overlay() {
  local cards
  case ${XLAUNCH_DEVICE:-} in
    cpu) return ;;
    cuda | '') ;;
    *) die "XLAUNCH_DEVICE=$XLAUNCH_DEVICE; use cpu or cuda" ;;
  esac
  [[ ${XLAUNCH_CUDA:-} =~ ^(12|13|)$ ]] || die "XLAUNCH_CUDA=$XLAUNCH_CUDA; use 12 or 13"
  # A line for each card, such as "580.65.06, 9.0".
  cards=$(timeout 30 nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null) || cards=
  if [[ -z $cards && -z ${XLAUNCH_DEVICE:-} ]]; then
    [[ ! -e /proc/driver/nvidia/version ]] ||
      say "an NVIDIA driver is loaded but nvidia-smi lists no GPU, so this builds for the CPU; XLAUNCH_DEVICE=cuda overrides that"
  elif [[ -n ${XLAUNCH_CUDA:-} || -z $cards ]]; then
    echo "cuda${XLAUNCH_CUDA:-13}"
  elif awk -F, '$1 + 0 < 525 || $2 + 0 < 7 { found = 1 } END { exit !found }' <<<"$cards"; then
    say "CUDA 12 needs driver 525 and compute capability 7.0, and this machine has ${cards//$'\n'/; }"
    [[ -z ${XLAUNCH_DEVICE:-} ]] || die "update the driver, or set XLAUNCH_DEVICE=cpu"
    say "so this builds for the CPU; XLAUNCH_DEVICE=cpu silences this"
  else
    awk -F, '$1 + 0 < 580 || $2 + 0 < 7.5 { old = 1 } END { print old ? "cuda12" : "cuda13" }' <<<"$cards"
  fi
}

# Prints the prefix of the build environment that suits this machine.
build_environment() {
  local overlay
  overlay=$(cuda_overlay) || exit
  environment build ${overlay:+"$overlay"}
}

# use_python NAME [OVERLAY]: puts that environment's Python first on the PATH.
use_python() {
  local prefix
  prefix=$(environment "$@") || exit
  export PATH=$prefix/bin:$PATH PYTHONNOUSERSITE=1
  unset PYTHONPATH
}

# Links NVIDIA's header into build/, which makes the mock of the driver part of the build.
use_nvml_header() {
  local prefix
  prefix=$(environment nvml) || exit
  mkdir -p "$root/build/nvml"
  ln -sf "$prefix"/targets/*/include/nvml.h "$root/build/nvml/"
}

# Python with PyTorch, transformers and the other peers.
use_oracles() {
  use_python oracle
  # transformers imports DeepSpeed, which otherwise warns that it found no GPU.
  export DS_ACCELERATOR=${DS_ACCELERATOR:-cpu}
}

# A Torch source takes up to 2 GiB to compile, so memory limits the jobs as well as cores do.
build_jobs() {
  local cores by_memory
  cores=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)
  by_memory=$(awk '/^MemAvailable:/ { print int($2 / 2097152) + 1 }' /proc/meminfo)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((cores < by_memory ? cores : by_memory))}"
}

# Another activated environment must not leak its flags or libraries into a build.
isolate_build() {
  unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CPATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH
  unset CMAKE_PREFIX_PATH CMAKE_ARGS PKG_CONFIG_PATH CONDA_PREFIX NVCC_PREPEND_FLAGS PYTHONPATH
}

# build_in FOLDER PREFIX PRESET TARGET...: brings the targets up to date, silently if they already are.
build_in() {
  local folder=$1 prefix=$2 preset=$3
  shift 3
  mkdir -p "$root/$folder"
  (
    cd "$root" || exit
    lock "$folder/.lock"
    isolate_build
    # Two environments can have the very same compiler, which finds their different headers without
    # any flag. ccache would take one's objects for the other's.
    local activated=(env "PATH=$prefix/bin:$PATH" "XLAUNCH_PREFIX=$prefix" "CCACHE_NAMESPACE=$prefix")
    local inputs="$root $prefix${XLAUNCH_WHEELS:+ $XLAUNCH_WHEELS ${CUDAARCHS:-}}"
    if [[ $(cat "$folder/.configured" 2>/dev/null) != "$inputs" ]]; then
      rm -f "$folder/configure.log"
      run_logged "$folder/configure.log" "${activated[@]}" cmake --preset "$preset" -B "$folder" --fresh
      echo "$inputs" >"$folder/.configured"
    fi
    "${activated[@]}" NINJA_STATUS='xlaunch: building %f/%t, %W left: ' ninja -C "$folder" -j "$(build_jobs)" "$@" 2>&1 |
      show_build >&2
  ) || die "the build failed"
}

# build TARGET...: in build/, for CUDA if this machine has a GPU.
build() {
  local prefix preset=managed
  prefix=$(build_environment) || exit
  [[ ! -x $prefix/bin/nvcc ]] || preset=managed-cuda
  build_in build "$prefix" "$preset" "$@"
}

# Whether xlaunch's arguments need no training runtime. The words after a program are its own.
only_launches() {
  local word
  for word; do
    case $word in
      --engine | --engine=* | train | generate | eval | push | track | plan | preview | fetch | export | test | env | config | sbatch | ray) return 1 ;;
      -m | --module | --no[-_]python | *.py) return 0 ;;
    esac
  done
}

# Filters Ninja's output: nothing for a build with no work, and one updating line on a terminal.
show_build() {
  local line open=
  while IFS= read -r line; do
    case $line in
      'ninja: Entering'* | 'ninja: no work'* | *'Re-checking globbed'* | *'Re-running CMake'* | '-- '*) ;;
      'The following files were'* | '  '[+-]/*) ;;
      'xlaunch: building '*)
        if [[ -t 1 ]]; then
          printf '\r\033[K%.78s' "$line"
          open=$'\n'
        else
          printf '%s\n' "$line"
        fi
        ;;
      *)
        printf '%s%s\n' "$open" "$line"
        open=
        ;;
    esac
  done
  printf '%s' "$open"
}
