# shellcheck shell=bash
# Runs servers that expect to own a machine in new network, mount, PID, UTS and IPC namespaces. When
# PID 1 exits, the kernel removes every other process, mount and interface in them. Only the cgroups
# and the data need cleaning up. Source setup.sh first.

# The exit status that tells the tests to skip.
readonly CANNOT_RUN_HERE=77

skip_if() { # REASON
    [[ $1 ]] || return 0
    printf '%s cannot run here: %s\n' "scripts/${0##*/}" "$1" >&2
    exit "$CANNOT_RUN_HERE"
}

cgroup_hierarchies() { findmnt -n -l -o TARGET -t cgroup,cgroup2; }

remove_namespaces() {
    local hierarchy init
    rm -f ready net
    while kill -0 "$unshare_pid" 2>/dev/null; do
        if init=$(pgrep -P "$unshare_pid"); then kill "$init" 2>/dev/null || true; fi
        sleep 0.1
    done
    for hierarchy in $(cgroup_hierarchies); do
        [[ ! -d $hierarchy/$cgroup ]] || find "$hierarchy/$cgroup" -depth -type d -delete
    done
    rm -rf --one-file-system data
}

# run_in_namespaces DIR: re-executes this script in new namespaces and in DIR, as
# `SCRIPT --in-namespaces CGROUP`, until either process is stopped. DIR/net is the network namespace.
run_in_namespaces() {
    local script
    script=$(realpath "$0")
    mkdir -p "$1"
    cd "$1" || exit
    exec {lock}>lock
    flock -n "$lock" || die "$PWD is in use"
    rm -rf --one-file-system ready net data
    cgroup=boxfleet-test-$$-$RANDOM
    setpriv --pdeathsig KILL setsid unshare --net --mount --pid --uts --ipc --kill-child \
        --mount-proc tini -- "$script" --in-namespaces "$cgroup" </dev/null &
    unshare_pid=$!
    trap remove_namespaces EXIT
    trap 'exit 0' HUP INT TERM
    ln -s "/proc/$unshare_pid/ns/net" net
    wait "$unshare_pid"
}

# Call it first in the namespaces. It keeps the servers' writes outside DIR off the host.
set_up_namespaces() { # HOST_NAME
    local dir
    mkdir -p data/{etc,etc.work}
    mount -t overlay overlay -o lowerdir=/etc,upperdir=data/etc,workdir=data/etc.work /etc
    rm -f /etc/resolv.conf
    echo 'nameserver 127.0.0.1' >/etc/resolv.conf
    for dir in /run /var/lib /var/log; do
        mkdir -p "data$dir"
    done
    mount -t tmpfs tmpfs /run
    mount --bind data/var/lib /var/lib
    mount --bind data/var/log /var/log

    # /sys shows the interfaces of the namespace that mounted it.
    mkdir /run/cgroups
    mount --rbind /sys/fs/cgroup /run/cgroups
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount --move /run/cgroups /sys/fs/cgroup
    mount --make-rshared /
    hostname "$1"
    ip link set lo up
}

# serve PROGRAM ARGUMENT...: starts it in the background, with its output in PROGRAM.log.
serve() {
    "$@" >"$1.log" 2>&1 &
    servers+=("$!:$1")
}

# await WHAT COMMAND...: repeats the command until it succeeds, for two minutes at most.
await() {
    local what=$1 deadline=$((SECONDS + 120)) server
    shift
    until "$@" >/dev/null 2>&1; do
        for server in "${servers[@]}"; do
            kill -0 "${server%:*}" 2>/dev/null || die "${server#*:} stopped: see $PWD/${server#*:}.log"
        done
        ((SECONDS < deadline)) || die "gave up waiting for $what: see the logs in $PWD"
        sleep 0.2
    done
}

mark_ready_and_wait() { # WHAT
    touch ready
    say "$1"
    wait -n || true
    die "a server stopped: see the logs in $PWD"
}

# issue_cert KEY CERTIFICATE SUBJECT [OPENSSL_OPTION...]: the first call creates the CA.
issue_cert() {
    local signer=()
    if [[ ${ca_cert:-} ]]; then
        signer=(-CAkey "$ca_key" -CA "$ca_cert" -addext basicConstraints=CA:FALSE)
    else
        ca_key=$1 ca_cert=$2
    fi
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 \
        -keyout "$1" -out "$2" -subj "$3" "${signer[@]}" "${@:4}" 2>/dev/null
}
