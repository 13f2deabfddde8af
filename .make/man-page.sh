#!/bin/sh
# man-page.sh PROGRAM VERSION SUMMARY: prints a man page made of the program's own help.
set -eu
program=$1
name=$(basename "$program")

as_roff() {
    awk '
        function close_block() { if (block) print ".EE"; block = 0 }
        { gsub(/\\/, "\\e"); gsub(/-/, "\\-") }
        /^For \\-\\-servers/ { next }
        /^$/ { close_block(); next_paragraph = 1; next }
        /^Usage: / { print ".B " substr($0, 8); next_paragraph = 1; next }
        /^[A-Z].*:$/ { close_block(); sub(/:$/, ""); print ".PP\n.B " $0; next }
        /^ / { if (!block) print ".EX"; block = 1; print; next }
        { close_block(); if (next_paragraph) print ".PP"; next_paragraph = 0; print "\\&" $0 }
        END { close_block() }'
}

help=$("$program" --help)
printf '.TH %s 1 "" "RaftQ %s"\n.SH NAME\n%s \\- %s\n.SH DESCRIPTION\n' \
    "$(echo "$name" | tr '[:lower:]' '[:upper:]')" "$2" "$name" "$3"
printf '%s\n' "$help" | as_roff
commands=$(printf '%s\n' "$help" | sed -nE "/^  $name/d; s/^  ([a-z]+( [a-z]+)?)( .*)?$/\1/p")
[ -z "$commands" ] || echo .SH COMMANDS
echo "$commands" | while read -r command && [ -n "$command" ]; do
    echo ".SS $command"
    # shellcheck disable=SC2086 # A command may be two words.
    "$program" $command --help | as_roff
done
printf '.SH SEE ALSO\n.BR qnode (1),\n.BR qctl (1)\n' | grep -v "^.BR $name " | sed '$s/,$//'
