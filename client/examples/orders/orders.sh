#!/bin/sh
# The order service of order.h with qctl alone: one order at a time, until Ctrl-C.
#
#     ./orders.sh [HOST:PORT,...]
#
# The invoice and the ack are two steps here. An order that comes again after its invoice went out
# is not billed twice, because its id is the invoice's dedupe id.
set -eu

BAD_ORDER=65

is_from_one_to() {
    case $2 in
    '' | 0* | *[!0-9]* | ??????????*) false ;;
    *) [ "$2" -le "$1" ] ;;
    esac
}

# The item is on stdin. Any failure but BAD_ORDER has the order tried again.
bill() {
    quantity=${QMSG_PROP_quantity-} cents=${QMSG_PROP_cents-}
    if ! is_from_one_to 1000 "$quantity" || ! is_from_one_to 100000000 "$cents"; then
        echo "bad quantity or price" >&2
        exit $BAD_ORDER
    fi
    exec qctl publish orders.billed --dedupe-id "$QMSG_ID" --correlation-id "$QMSG_ID" \
        -p "total_cents:=$((quantity * cents))"
}

if [ "${1-}" = --bill ]; then
    bill
fi
if [ $# -gt 0 ]; then
    export QCTL_SERVERS="$1"
fi
exec qctl work orders.new --reject-exit $BAD_ORDER -- sh "$0" --bill
