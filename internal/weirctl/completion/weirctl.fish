# fish completion for weirctl
function __weirctl_complete
    set -l words (commandline -opc)
    set -l partial (commandline -ct)
    set -l candidates ($words[1] complete -- $words[2..] "$partial" 2>/dev/null)
    if test "$candidates[1]" = :files
        __fish_complete_path "$partial"
    else
        string join \n -- $candidates
    end
end
complete -c weirctl -f -a '(__weirctl_complete)'
