#!/bin/sh
# The can_spare and ready hooks for a Kafka node in KRaft mode.
# Usage: kafka.sh can_spare|ready KAFKA_HOME SERVER_PROPERTIES BOOTSTRAP_SERVERS [OPTION...]
set -eu

hook=$1 bin=$2/bin properties=$3
shift 3
set -- --bootstrap-server "$@"
node=$(sed -n 's/^ *node\.id *[=:] *\([0-9]*\).*/\1/p' "$properties")
[ -n "$node" ] || { echo "$properties has no node.id."; exit 1; }

# Reads kafka-topics.sh's output. `in_sync` prints the partitions that list this node in "Isr:".
# `behind` prints the partitions that list it in "Replicas:" but not in "Isr:".
partitions() {
    awk -v node="$node" -v wanted="$1" '{
        split("", field)
        for (i = 1; i < NF; i++) field[$i] = $(i + 1)
        in_sync = index("," field["Isr:"] ",", "," node ",")
        assigned = index("," field["Replicas:"] ",", "," node ",")
        if (wanted == "in_sync" ? in_sync : assigned && !in_sync)
            printf "%s-%s ", field["Topic:"], field["Partition:"]
    }'
}

if [ "$hook" = ready ]; then
    shown=$("$bin/kafka-topics.sh" "$@" --describe --under-replicated-partitions)
    behind=$(printf '%s\n' "$shown" | partitions behind)
    [ -z "$behind" ] || { echo "This broker has not caught up on: $behind"; exit 1; }
    exit 0
fi

at=$("$bin/kafka-topics.sh" "$@" --describe --at-min-isr-partitions)
under=$("$bin/kafka-topics.sh" "$@" --describe --under-min-isr-partitions)
needed=$(printf '%s\n' "$at" "$under" | partitions in_sync)
[ -z "$needed" ] || { echo "These partitions need this broker for min.insync.replicas: $needed"; exit 1; }

# A controller counts if it was caught up within ten seconds of the newest.
quorum=$("$bin/kafka-metadata-quorum.sh" "$@" describe --replication)
printf '%s\n' "$quorum" | awk -v node="$node" '
    $1 == "NodeId" { for (i = 1; i <= NF; i++) if ($i == "LastCaughtUpTimestamp") column = i }
    $NF == "Leader" || $NF == "Follower" {
        voters++
        seen[$1] = $column + 0
        if (seen[$1] > newest) newest = seen[$1]
    }
    END {
        if (!column || !voters) { print "Kafka listed no controllers."; exit 1 }
        if (!(node in seen) || voters == 1) exit 0
        for (id in seen) if (id != node && newest - seen[id] <= 10000) left++
        if (2 * left > voters) exit 0
        printf "Only %d of %d controllers would be left running and caught up.\n", left, voters
        exit 1
    }'
