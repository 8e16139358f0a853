#compdef xlaunch
# Completion for xlaunch in zsh. The program itself lists the candidates.

_xlaunch() {
  local program=${${(Q)words[1]}/#\~\//$HOME/} line result=1
  local -a answer candidates
  # In a clone, Tab must not start a build.
  [[ $program != *scripts/xlaunch ]] || program=${program%scripts/xlaunch}build/bin/xlaunch
  [[ -x $program ]] || program=${program/%build\/bin\/xlaunch/build-launcher/bin/xlaunch}

  answer=("${(@f)$("$program" __complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)}")
  for line in ${answer[2,-1]}; do
    candidates+=("${${${line//:/\\:}/$'\t'/:}%:}")
  done
  [[ $PREFIX != --*=* ]] || compset -P 1 '*='

  (($#candidates)) && _describe xlaunch candidates && result=0
  case $answer[1] in
    files) _files && result=0 ;;
    folders) _files -/ && result=0 ;;
  esac
  return result
}

if [[ $funcstack[1] == _xlaunch ]]; then
  _xlaunch "$@"
else
  compdef _xlaunch xlaunch
fi
