#!/bin/sh
# header-man-page.sh HEADER VERSION: prints qclient(3), made of the header's sections and comments.
set -eu

cat <<END
.TH QCLIENT 3 "" "RaftQ $2"
.SH NAME
qclient \\- the C client of RaftQ, a replicated message queue
.SH SYNOPSIS
.EX
#include <qclient.h>
cc program.c \$(pkg\\-config \\-\\-cflags \\-\\-libs qclient)
.EE
.SH DESCRIPTION
END
awk '
    function code(line) { if (!block) print ".PP\n.EX"; block = 1; print "\\&" line }
    function close_block() { if (block) print ".EE"; block = 0 }
    function prose(line) {
        in_comment = !sub(/ ?\*\/$/, "", line)
        if (line ~ /^    /) return code(line)
        close_block()
        if (line != "" && next_paragraph) print ".PP"
        next_paragraph = line == ""
        if (line != "") print "\\&" line
    }
    /^#ifdef __cplusplus/ { in_cplusplus = 1 }
    in_cplusplus { in_cplusplus = !/^#(else|endif)/; next }
    /^#(ifndef|endif|include|define QCLIENT_H)/ || /^$/ { next }
    /^\/\* ---- / {
        close_block()
        in_comment = !sub(/ \*\/$/, "")
        gsub(/^\/\* ---- | ----$/, "")
        print ".SS " $0
        next
    }
    { gsub(/\\/, "\\e"); gsub(/-/, "\\-") }
    /^\/\* / { next_paragraph = 1; prose(substr($0, 4)); next }
    in_comment { prose(/^ \*\/$/ ? "*/" : substr($0, 4)); next }
    { code($0) }
    END { close_block() }' "$1"
printf '.SH SEE ALSO\n.BR qctl (1),\n.BR qnode (1)\n'
