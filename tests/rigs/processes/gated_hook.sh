#!/bin/sh
# Usage: gated_hook.sh DIRECTORY HOOK. Logs its calls; waits or fails as files in DIRECTORY say.
cd "$1" || exit 2
hook=$2

log() {
    [ "$hook" = health ] && return
    echo "$hook|$1|$(date +%s.%N)|$FOREWARN_EVENT_ID|$FOREWARN_FORCED|$FOREWARN_UNAVAILABLE" >>calls
}

log begun
while [ -e "$hook.hold" ] || [ -e "$hook.$FOREWARN_EVENT_TYPE.hold" ]; do sleep 0.05; done
if [ -e "$hook.fail" ]; then
    log failed
    echo "the $hook hook was told to fail"
    exit 1
fi
log done
