#!/usr/bin/env bash
# await-successor SECONDS: the worker's preStop hook. With no other worker to hand its
# sandboxes to, it would hibernate them, which ends their processes.
ready_workers() {
    timeout 5 boxfleet status --json | grep -oP '"workers":\[\K.*' |
        grep -oP '"state":"ready".*?"alive":\K\w+' | grep -c true
}

until ((SECONDS >= $1 || $(ready_workers) > 1)); do
    sleep 1
done
