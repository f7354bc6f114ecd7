# shellcheck shell=bash
# The stages of scripts/test, which runs them one after another. Each starts its lanes. `all` is true
# with --all. Source it last, in the root of the tree.

# shellcheck disable=SC2034
all_stages=(main fuzz release debian13 redis systemd engines threads alone chaos)

# The files whose tests are divided into lanes by backend. Each test matches one lane's -k.
backends=(tests/compat/test_example_backends.py tests/e2e/test_{containers,docker,kubernetes,image_pins}*.py)
apart=("${backends[@]}" tests/e2e/test_chaos.py)
e2e=(tests/e2e "${apart[@]/#/--ignore=}" --dist loadfile)
engines="[podman or [gvisor" # the conformance tests' sites that have lanes of their own

stage_main() {
    local folder conformance=tests/conformance/test_main_job.py chosen=(-m "not exhaustive")
    if ${all:?}; then conformance=tests/conformance chosen=(-m "not quiet"); fi
    for folder in build-sanitize build; do
        start_lane "unit-$folder" ctest --test-dir "$folder" --output-on-failure --no-tests=error
    done

    # It gets only the CPU time that the tests leave idle.
    start_lane lint chrt --idle 0 scripts/lint

    say "With ASan and UBSan"
    lane jobs build-sanitize "${e2e[@]}" tests/coord tests/client tests/compat "${chosen[@]}" -n 5
    lane e2b build-sanitize tests/e2b_sdk "${chosen[@]}"
    lane bubblewrap build-sanitize tests/conformance "${backends[@]}" "${chosen[@]}" \
        -k "not (docker or ssh or kubernetes) and not ($engines)"
    lane docker-and-ssh build-sanitize "$conformance" "${backends[@]}" "${chosen[@]}" \
        -k "(docker or ssh) and not kubernetes and not ($engines)"
    lane kubernetes build-sanitize "$conformance" "${backends[@]}" "${chosen[@]}" -k kubernetes
}

stage_fuzz() {
    start_lane fuzz scripts/fuzz
}

stage_release() {
    local with_docker=(tests/deploy/test_{cluster,compose,package,trial}.py)
    say "Release builds"
    lane deploy build "${with_docker[@]}"
    lane install build tests/deploy "${with_docker[@]/#/--ignore=}"
    lane release build tests/conformance "${e2e[@]}" -m both_builds -n 2 \
        -k "not (docker or kubernetes or ssh) and not ($engines)"
    lane adapters build tests/adapters
    fetch_conda_libraries || return 0
    build_conda -DBOXFLEET_FAULTS=ON
    # Those that try the ways to Kafka, to Redis and through TLS, and the HTTP server.
    lane current-libraries build-conda --dist loadfile -n 2 \
        tests/e2e/test_{admission,commands,doctor,libraries,operator,probes}.py \
        tests/e2e/test_kafka_{logins,security}.py \
        tests/e2e/test_{redis,redis_security,scheduler,sentinel,storm,tenants,url_tls}.py \
        tests/e2e/test_gateway_*.py tests/e2e/test_port*.py
}

stage_debian13() {
    fetch_debian13 || return 0
    build_debian13 -DBOXFLEET_FAULTS=ON
    # Those of the connections: Kafka, Redis, S3, URLs, the sandboxes' proxy and the gateway.
    lane debian-13 build-debian13 --dist loadfile -n 4 -m "not exhaustive" \
        tests/e2e/test_{kafka_logins,kafka_security,libraries,redis*,schemas,sentinel}.py \
        tests/e2e/test_{s3*,store_errors,url_tls,urls,network,proxy_*,gateway_*}.py
}

stage_redis() {
    say "On Valkey and the current Redis"
    start_redis_lanes
}

stage_systemd() {
    local later=tests/platforms/systemd/test_later_release.py
    say "Under systemd, in virtual machines"
    lane systemd build tests/platforms/systemd --ignore="$later"
    lane apparmor build "$later"
}

stage_engines() {
    say "Other engines"
    lane podman build-sanitize tests/conformance tests/platforms/test_podman.py -k podman
    lane gvisor build-sanitize tests/conformance tests/platforms/test_gvisor*.py -k gvisor
}

stage_threads() {
    say "With ThreadSanitizer"
    configure build-threads -DBOXFLEET_SANITIZE_THREADS=ON -DBOXFLEET_FAULTS=ON
    cmake --build build-threads --target boxfleet >&2
    cp build/boxfleet-guest build-threads/ # it has one thread, and the sandbox has no libtsan
    lane threads build-threads --dist loadfile -n 4 \
        tests/e2e/test_{activate,attachments,capacity,exec,expiry,idle,metrics}.py \
        tests/e2e/test_{network,parallel*,process*,scheduler,sessions,takeover}.py
}

# Tests that need the whole machine.
stage_alone() {
    lane quiet build tests/e2e/test_save_writers.py -m quiet
    await_lanes_except ""
    lane three-brokers build-sanitize tests/platforms/test_three_brokers.py \
        tests/e2e/test_chaos.py -k three_brokers
}

# On a crowded machine a daemon would be late in ways that the schedule has not asked for.
stage_chaos() {
    local chosen=(-m "not exhaustive")
    if $all; then chosen=(-k "not three_brokers"); fi
    say "Chaos"
    lane chaos build-sanitize tests/e2e/test_chaos.py "${chosen[@]}" -n 2
}
