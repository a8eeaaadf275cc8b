#!/bin/sh
# Takes a VM that is being deleted out of an inventory, and puts it back if the delete is cancelled.
# Usage: deregister.sh leave|rejoin MARK_FILE BASE_URL [CURL_OPTION...]
# It calls DELETE or PUT on BASE_URL/VM_NAME. MARK_FILE lets `rejoin` undo only what `leave` did.
# Pass a token with `--header @FILE`, which keeps it out of the process list.
set -eu
action=$1
left=$2
url=$3
shift 3

call() {
    method=$1
    shift
    curl --silent --show-error --max-time 20 --output /dev/null --write-out '%{http_code}' \
        --request "$method" "$@" "$url/$(cat "$left")"
}

case $action in
leave)
    [ "$FOREWARN_EVENT_TYPE" = Terminate ] || exit 0
    printf '%s\n' "$FOREWARN_VM_NAME" >"$left"
    status=$(call DELETE "$@")
    # A hook may run twice, so "already gone" is success.
    [ "$status" != 404 ] || exit 0
    ;;
rejoin)
    [ -e "$left" ] || exit 0
    status=$(call PUT "$@")
    case $status in 2??) rm "$left" ;; esac
    ;;
*)
    echo "Usage: $0 leave|rejoin MARK_FILE BASE_URL [CURL_OPTION...]" >&2
    exit 2
    ;;
esac
case $status in
2??) ;;
*)
    echo "The inventory answered $status." >&2
    exit 1
    ;;
esac
