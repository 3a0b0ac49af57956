#compdef weirctl
_weirctl() {
  local -a candidates
  candidates=(${(f)"$("${words[1]}" complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if [[ $candidates[1] == :files ]]; then
    compset -P '--*='
    _files
  else
    compadd -a candidates
  fi
}
if [[ $funcstack[1] == _weirctl ]]; then
  _weirctl
else
  (( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
  compdef _weirctl weirctl
fi
