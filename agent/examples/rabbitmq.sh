#!/bin/sh
# The can_spare hook for a RabbitMQ node with quorum queues.
set -u

if ! pgrep --full --uid rabbitmq 'beam.* -s rabbit boot' >/dev/null; then
    echo "RabbitMQ is not running here, so the cluster loses nothing if this VM goes down."
    exit 0
fi
said=$(rabbitmq-queues check_if_node_is_quorum_critical --quiet --timeout 20 2>&1) && exit 0
# Forewarn quotes only the last line.
printf '%s\n' "$said" | tr -s '\n\t' '  ' | cut -c 1-400
exit 1
