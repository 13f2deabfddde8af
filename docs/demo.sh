#!/bin/bash
# Plays the five stories and a failover on three local nodes, with the qnode and qctl in PATH.
# It checks each outcome, and leaves nothing behind.
set -euo pipefail

work=$(mktemp -d)
nodes=()
sender=

clean_up() {
    local status=$? pid
    for pid in "${nodes[@]}" $sender; do
        kill -KILL "$pid" || true
        wait "$pid" || true
    done 2>/dev/null
    [ "$status" = 0 ] || tail -n 5 "$work"/*.log >&2 || true
    rm -rf "$work"
}
trap clean_up EXIT

fail() {
    echo "The demo failed: $*" >&2
    exit 1
}

story() { printf '\n== %s\n' "$*"; }
say() { printf '   # %s\n' "$*"; }

# Shows a qctl command, runs it and shows what it printed. It must exit with $code, or else 0.
q() {
    local word status=0
    printf '   $ qctl'
    for word in "$@"; do
        case $word in *[^[:alnum:]_.=:-]*) printf ' "%s"' "$word" ;; *) printf ' %s' "$word" ;; esac
    done
    echo
    qctl "$@" >"$work/out" 2>&1 </dev/null || status=$?
    sed 's/^/     /' "$work/out"
    [ "$status" = "${code:-0}" ] || fail "qctl exited with $status"
}

printed() {
    local text
    for text in "$@"; do
        grep -qF -- "$text" "$work/out" || fail "qctl did not print $text"
    done
}

wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        [ "$SECONDS" -lt "$deadline" ] || fail "waited a minute for: $*"
        sleep 0.05
    done
}

# Three ports that no socket uses, below those that the kernel hands out.
free_ports() {
    local first
    while first=$((20000 + RANDOM % 10000)); do
        grep -qsE "$(printf ':(%04X|%04X|%04X) ' $first $((first + 1)) $((first + 2)))" \
            /proc/net/tcp /proc/net/tcp6 || break
    done
    addresses=([1]=127.0.0.1:$first [2]=127.0.0.1:$((first + 1)) [3]=127.0.0.1:$((first + 2)))
}

start_node() {
    qnode --id "$1" --data "$work/data$1" \
        --peers "1=${addresses[1]},2=${addresses[2]},3=${addresses[3]}" 2>>"$work/node$1.log" &
    nodes[$1]=$!
}

start_cluster() {
    story "Three nodes"
    unset "${!QNODE_@}" "${!QCTL_@}"
    free_ports
    for id in 1 2 3; do start_node $id; done
    export QCTL_SERVERS=${addresses[1]},${addresses[2]},${addresses[3]} QCTL_TIMEOUT=30s
    q status
}

poison_message() {
    story "1. A poison message is tried three times, then dead-lettered"
    q policy set orders max-deliveries=3 retry-delay=0s
    q send orders poison -p customer=42 --atomic
    for attempt in 1 2 3; do q recv orders --rollback --reason "attempt $attempt failed"; done
    code=3 q recv orders
    q recv DLQ.orders --json
    printed '"body":"poison"' '"customer":"42"' '"origin":"orders"' 'attempt 3 failed'
}

nothing_is_lost() {
    story "2. A message whose listener fails is found again and sent back"
    q policy set invoices max-deliveries=1
    q send invoices invoice-7 --correlation-id order-7
    q work invoices -n 1 -- sh -c 'echo the database is down >&2; exit 1'
    q peek DLQ.invoices --selector "JMSCorrelationID = 'order-7'" --json
    printed 'the database is down'
    q redrive DLQ.invoices
    q recv invoices
    printed invoice-7
}

virtual_topic() {
    story "3. Services share a topic, and one's failure reaches no other"
    q subscribe events billing --selector "JMSType = 'paid'"
    q subscribe events shipping --selector "JMSType IN ('paid', 'packed')"
    q publish events order-8-paid --type paid
    q publish events order-8-packed --type packed
    q recv billing --reject --reason "no such account"
    q redrive DLQ.billing
    q recv billing --all
    [ "$(cat "$work/out")" = order-8-paid ] || fail "billing got other messages"
    say "Shipping was offline. It missed nothing, and the redrive gave it nothing twice."
    q recv shipping --all
    [ "$(cat "$work/out")" = $'order-8-paid\norder-8-packed' ] || fail "shipping got other messages"
}

redelivery_policy() {
    story "4. Retries back off, and a dead letter says why it died"
    q policy set mail max-deliveries=4 retry-delay=100ms retry-multiplier=2 retry-max-delay=300ms \
        retry-jitter=0.15
    q send mail newsletter
    for _ in 1 2 3 4; do q recv mail --wait 30s --rollback --reason "mailbox full"; done
    q send mail reminder --ttl 100ms
    q recv DLQ.mail -n 2 --wait 30s --json
    printed '"cause":"max-deliveries"' '"cause":"expired"' '"origin":"mail"'
}

duplicate_detection() {
    story "5. A second send with the same id is not routed"
    q policy set payments dedupe-size=10000
    q send payments pay-9 --dedupe-id payment-9 --json
    printed '"duplicate":false'
    q send payments pay-9 --dedupe-id payment-9 --json
    printed '"duplicate":true'
    q queue show payments --json
    printed '"ready":1,'
}

failover() {
    local count=100000 leader confirmed received
    story "The leader is killed in the middle of $count messages"
    leader=$(qctl status --json | sed 's/.*"leader":\([0-9]*\).*/\1/')
    mkfifo "$work/lines"
    qctl send stream --lines --json >"$work/confirmed" <"$work/lines" &
    sender=$!
    {
        seq $((count / 4)) >&3
        wait_until test -s "$work/confirmed"
        seq $((count / 4 + 1)) $((count / 2)) >&3
        { kill -KILL "${nodes[leader]}" && wait "${nodes[leader]}"; } 2>/dev/null || true
        unset "nodes[leader]"
        say "kill -9 of node $leader, with $(wc -l <"$work/confirmed") confirmed"
        seq $((count / 2 + 1)) $count >&3
    } 3>"$work/lines"
    wait "$sender"
    sender=
    qctl recv stream --all >"$work/received"
    confirmed=$(wc -l <"$work/confirmed")
    received=$(wc -l <"$work/received")
    say "sent $count, confirmed $confirmed, received $received"
    [ "$confirmed" = $count ] || fail "not every message was confirmed"
    seq $count | cmp - "$work/received" || fail "messages were lost, repeated or reordered"
    say "Each came once, and in order. The new leader also remembers the duplicate:"
    q send payments pay-9 --dedupe-id payment-9 --json
    printed '"duplicate":true'
    say "Node $leader comes back and catches up."
    start_node "$leader"
    wait_until qctl cluster check >/dev/null 2>&1
    q cluster check
}

start_cluster
poison_message
nothing_is_lost
virtual_topic
redelivery_policy
duplicate_detection
failover
story "Done: nothing was lost or repeated"
