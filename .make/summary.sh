#!/bin/sh
# summary.sh FOLDER BUILD_STATUS: shows the output of the failed checks in FOLDER, then the totals.
# A build that failed, and so kept checks from running, counts as one failure.
set -eu
mkdir -p "$1"
passed=0
failed=$2
[ "$failed" = 0 ] || echo "FAILED the build: see the errors above"
counts=$(find "$1" -name '*.count' | sort)
for count in $counts; do
    read -r good bad <"$count"
    passed=$((passed + good))
    failed=$((failed + bad))
    if [ "$bad" != 0 ]; then
        printf '\n==== %s\n' "${count%.count}.log"
        tail -n 300 "${count%.count}.log"
    fi
done
echo "$passed passed, $failed failed"
[ "$failed" = 0 ] && [ "$passed" != 0 ]
