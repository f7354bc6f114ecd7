# shellcheck shell=bash
# Runs servers that expect to own a machine in network, mount, process, host name and IPC namespaces
# of their own. When the first process in there ends, the kernel takes every other one with it, and
# every mount and interface. Only the cgroups and the data are left to remove. Source setup.sh first.

# The exit status that tells the tests to skip.
readonly CANNOT_RUN_HERE=77

refuse_if() { # OBSTACLE
    [[ $1 ]] || return 0
    printf '%s cannot run here: %s\n' "scripts/${0##*/}" "$1" >&2
    exit "$CANNOT_RUN_HERE"
}

cgroup_hierarchies() { findmnt -n -l -o TARGET -t cgroup,cgroup2; }

remove_enclosure() {
    local hierarchy first
    rm -f ready net
    while kill -0 "$holder" 2>/dev/null; do
        if first=$(pgrep -P "$holder"); then kill "$first" 2>/dev/null || true; fi
        sleep 0.1
    done
    for hierarchy in $(cgroup_hierarchies); do
        [[ ! -d $hierarchy/$cgroup ]] || find "$hierarchy/$cgroup" -depth -type d -delete
    done
    rm -rf --one-file-system data
}

# enclose DIR: runs this script again in an enclosure, as `SCRIPT --enclosed CGROUP` in DIR, until
# either is stopped. DIR/net is its network namespace.
enclose() {
    local script
    script=$(realpath "$0")
    mkdir -p "$1"
    cd "$1" || exit
    exec {lock}>lock
    flock -n "$lock" || die "$PWD is in use"
    rm -rf --one-file-system ready net data
    cgroup=boxfleet-test-$$-$RANDOM
    setpriv --pdeathsig KILL setsid unshare --net --mount --pid --uts --ipc --kill-child \
        --mount-proc tini -- "$script" --enclosed "$cgroup" </dev/null &
    holder=$!
    trap remove_enclosure EXIT
    trap 'exit 0' HUP INT TERM
    ln -s "/proc/$holder/ns/net" net
    wait "$holder"
}

# The first step inside: nothing that the servers write outside DIR reaches the machine.
furnish_enclosure() { # HOST_NAME
    local folder
    mkdir -p data/{etc,etc.work}
    mount -t overlay overlay -o lowerdir=/etc,upperdir=data/etc,workdir=data/etc.work /etc
    rm -f /etc/resolv.conf
    echo 'nameserver 127.0.0.1' >/etc/resolv.conf
    for folder in /run /var/lib /var/log; do
        mkdir -p "data$folder"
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

stay_ready() { # WHAT
    touch ready
    say "$1"
    wait -n || true
    die "a server stopped: see the logs in $PWD"
}

# certify KEY CERTIFICATE SUBJECT [OPENSSL_OPTION...]: the first call makes the authority.
certify() {
    local signer=()
    if [[ ${authority:-} ]]; then
        signer=(-CAkey "$authority_key" -CA "$authority" -addext basicConstraints=CA:FALSE)
    else
        authority_key=$1 authority=$2
    fi
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 30 \
        -keyout "$1" -out "$2" -subj "$3" "${signer[@]}" "${@:4}" 2>/dev/null
}
