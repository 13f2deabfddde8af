# shellcheck shell=bash
# Completion for qctl and qnode. It reads their help, so it is never out of date.

# The longest command that the words before the cursor begin, such as "queue" or "queue show".
_raftq_command() {
    local word command=
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if grep -qxF -- "${command:+$command }$word" <<<"$1"$'\n'"$(cut -d' ' -f1 <<<"$1")"; then
            command=${command:+$command }$word
        fi
    done
    echo "$command"
}

_raftq_complete() {
    local help commands command choices
    help=$("$1" --help 2>/dev/null)
    commands=$(sed -nE '/^  q(ctl|node)/d; s/^  ([a-z]+( [a-z]+)?)( .*)?$/\1/p' <<<"$help")
    command=$(_raftq_command "$commands")
    if [[ $2 == -* ]]; then
        # shellcheck disable=SC2086 # A command may be two words.
        choices=$({ echo "$help" && "$1" $command --help; } 2>/dev/null |
            sed -nE 's/^ +(-[a-zA-Z], )?(--[a-z-]+).*/\2/p')
    else
        choices=$(sed -nE "s/^${command:+$command }([a-z]+).*/\1/p" <<<"$commands")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$2" | sort -u)
}

complete -o default -F _raftq_complete qctl qnode
