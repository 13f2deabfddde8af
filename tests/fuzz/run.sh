#!/bin/sh
# run.sh BUILD SECONDS [TARGET]: fuzzes each target, going on from what earlier runs have learnt.
set -eu
build=$1 seconds=$2 only=${3:-*}

mkdir -p "$build/corpus" "$build/found"
"$build/replay" "$build/corpus"
status=0
for corpus in "$build"/corpus/$only; do
    name=${corpus##*/}
    if [ ! -d "$corpus" ]; then
        echo "There is no target $name; the folders in $build/corpus name them." >&2
        exit 2
    fi
    cp "tests/fuzz/corpus/$name"/* "$corpus" 2>/dev/null || true
    log=$build/$name.log
    if FUZZ_TARGET=$name "$build/fuzzer" -max_total_time="$seconds" -timeout=30 \
        -artifact_prefix="$build/found/$name-" "$corpus" >"$log" 2>&1; then
        echo "ok     $name: $(tail -n 1 "$log")"
    else
        tail -n 40 "$log"
        echo "FAILED $name: to repeat it, FUZZ_TARGET=$name $build/fuzzer $build/found/$name-*"
        status=1
    fi
done
exit $status
