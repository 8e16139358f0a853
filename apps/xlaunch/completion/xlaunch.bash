# shellcheck shell=bash
# Completion for xlaunch in bash. The program itself lists the candidates.

_xlaunch() {
  local program=${1/#\~\//$HOME/} typed=$2 line=${COMP_LINE:0:COMP_POINT} words=() word i
  # In a clone, Tab must not start a build.
  [[ $program != *scripts/xlaunch ]] || program=${program%scripts/xlaunch}build/bin/xlaunch
  [[ -x $program ]] || program=${program/%build\/bin\/xlaunch/build-launcher/bin/xlaunch}

  # Bash also splits at = and :, which this undoes.
  for ((i = 0; i <= COMP_CWORD; i++)); do
    word=${COMP_WORDS[i]}
    if ((i == 0)) || [[ $line == [[:space:]]* ]]; then words+=(""); fi
    line=${line#"${line%%[![:space:]]*}"}
    words[${#words[@]} - 1]+=${line:0:${#word}}
    line=${line:${#word}}
  done

  local paths candidate
  COMPREPLY=()
  {
    read -r paths
    while IFS=$'\t' read -r candidate _; do COMPREPLY+=("$candidate"); done
  } < <("$program" __complete "${words[@]:1}" 2>/dev/null)

  case $paths in
    files | folders) ;;
    *) return 0 ;;
  esac
  while IFS= read -r candidate; do
    COMPREPLY+=("$candidate")
    compopt -o filenames
  done < <(if [[ $paths == files ]]; then compgen -f -- "$typed"; else compgen -d -- "$typed"; fi)
}

complete -F _xlaunch xlaunch
