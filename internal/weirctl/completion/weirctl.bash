# bash completion for weirctl
_weirctl() {
  local partial=${COMP_WORDS[COMP_CWORD]} candidate
  [[ $partial == = ]] && partial=
  COMPREPLY=()
  while IFS= read -r candidate; do
    if [[ $candidate == :files ]]; then
      compopt -o default 2>/dev/null
    else
      COMPREPLY+=("$candidate")
    fi
  done < <("${COMP_WORDS[0]}" complete -- "${COMP_WORDS[@]:1:COMP_CWORD-1}" "$partial" 2>/dev/null)
}
complete -F _weirctl weirctl
