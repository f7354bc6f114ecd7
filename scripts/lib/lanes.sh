# shellcheck shell=bash
# Runs test suites in parallel on one Kafka, since they mostly wait. A lane is one such background
# process with its log. Source setup.sh first.

lanes=()
failed_lanes=
lane_times=

open_lanes() {
    lane_logs=$(mktemp -d)
    trap stop_lanes EXIT
    [[ -n ${BOXFLEET_TEST_BROKERS:-} ]] && return
    "${root:?}/scripts/kafka" "$lane_logs/kafka" &
    lane_kafka=$!
}

await_kafka() {
    [[ -n ${BOXFLEET_TEST_BROKERS:-} ]] && return
    until [[ -e $lane_logs/kafka/brokers ]]; do
        kill -0 "$lane_kafka" || die "Kafka did not start"
        sleep 0.1
    done
    BOXFLEET_TEST_BROKERS=$(<"$lane_logs/kafka/brokers")
    export BOXFLEET_TEST_BROKERS
}

# On SIGINT, unlike SIGTERM, pytest stops the servers and daemons that its tests have started.
stop_lanes() {
    local entry
    for entry in "${lanes[@]}"; do
        kill -INT -- "-${entry%% *}" 2>/dev/null || true
    done
    for entry in "${lanes[@]}"; do
        wait "${entry%% *}" 2>/dev/null || true
    done
    jobs -p | xargs -r kill 2>/dev/null || true
    wait
    rm -rf "$lane_logs"
}

# start_lane NAME COMMAND...: its output is shown when it is awaited.
start_lane() {
    setsid env --default-signal=INT "${@:2}" >"$lane_logs/$1.log" 2>&1 &
    lanes+=("$! $1 $EPOCHSECONDS")
}

lane() { # NAME BUILD PYTEST_ARGUMENT...
    await_kafka
    start_lane "$1" env BOXFLEET_TEST_BUILD="$root/$2" \
        BOXFLEET_TEST_DURATIONS="${cache:?}/durations/$1.tsv" \
        "${python:?}" -m pytest -q --durations=5 "${@:3}"
}

# await_lanes_except NAME: waits for the other lanes that have been started.
await_lanes_except() {
    local entry pid name began log running=()
    for entry in "${lanes[@]}"; do
        read -r pid name began <<<"$entry"
        if [[ $name == "$1" ]]; then
            running+=("$entry")
            continue
        fi
        log=$lane_logs/$name.log
        wait "$pid" || failed_lanes+=" $name"
        lane_times+=", $name $(($(stat -c %Y "$log") - began)) s"
        say "Lane: $name"
        cat "$log"
    done
    lanes=("${running[@]}")
}

close_lanes() {
    await_lanes_except ""
    say "$SECONDS s in all$lane_times"
    [[ -z $failed_lanes ]] || die "failed:$failed_lanes"
}
