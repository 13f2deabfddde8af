#!/bin/sh
# check.sh FOLDER NAME COMMAND...: runs one check. Its output goes to FOLDER/NAME.log, and its
# counts of passed and failed tests to FOLDER/NAME.count. A command without counts is one test.
set -u
name=$2
result=$1/$name
shift 2
mkdir -p "$(dirname "$result")"
start=$(date +%s)
"$@" >"$result.log" 2>&1
status=$?
awk -v status="$status" '
    /^\[  PASSED  \] [0-9]+ test/ { passed += $4 }
    /^\[  FAILED  \] .*[0-9]+ test\(s\), listed/ { failed += $(NF - 3) }
    /^=* ?[0-9]+ (passed|failed|error).* in [0-9.]+s/ {
        for (i = 2; i <= NF; i++)
            if ($i ~ /^passed/) passed += $(i - 1)
            else if ($i ~ /^(failed|error|skipped)/) failed += $(i - 1)
    }
    END {
        if (status != 0 && !failed) failed = 1
        print (passed + failed ? passed + 0 : 1), failed + 0
    }' "$result.log" >"$result.count"
read -r _ failed <"$result.count"
if [ "$failed" = 0 ]; then verdict=ok; else verdict=FAILED; fi
printf '%-6s %s (%d s)\n' "$verdict" "$name" $(($(date +%s) - start))
