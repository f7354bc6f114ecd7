# shellcheck shell=bash
# Runs suites of tests side by side on one Kafka, as they mostly wait. Source setup.sh first.

lanes=()
failed_lanes=

open_lanes() {
    lane_logs=$(mktemp -d)
    trap 'jobs -p | xargs -r kill; wait; rm -rf "$lane_logs"' EXIT
    [[ -n ${BOXFLEET_TEST_BROKERS:-} ]] && return
    "${root:?}/scripts/kafka" "$lane_logs/kafka" &
    until [[ -e $lane_logs/kafka/brokers ]]; do
        kill -0 $! || die "Kafka did not start"
        sleep 0.1
    done
    BOXFLEET_TEST_BROKERS=$(<"$lane_logs/kafka/brokers")
    export BOXFLEET_TEST_BROKERS
}

lane() { # NAME BUILD PYTEST_ARGUMENT...
    BOXFLEET_TEST_BUILD=$root/$2 "${python:?}" -m pytest -q "${@:3}" >"$lane_logs/$1.log" 2>&1 &
    lanes+=("$! $1")
}

await_lanes() {
    local entry
    for entry in "${lanes[@]}"; do
        wait "${entry% *}" || failed_lanes+=" ${entry#* }"
        say "Tests: ${entry#* }"
        cat "$lane_logs/${entry#* }.log"
    done
    lanes=()
}

close_lanes() {
    [[ -z $failed_lanes ]] || die "tests failed in:$failed_lanes"
}
