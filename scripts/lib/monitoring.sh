# shellcheck shell=bash
# The browser and the Prometheus of the tests. Source setup.sh first.

# Exports BOXFLEET_TEST_PROMETHEUS, the directory of prometheus and promtool. Debian's package is
# only unpacked, as installing it starts a service. Without apt, the tests that need it are skipped.
fetch_monitoring() {
    local dir=${cache:?}/prometheus names=(prometheus) package
    command -v chromium >/dev/null || install_packages chromium
    [[ -n ${BOXFLEET_TEST_PROMETHEUS:-} ]] && return
    if [[ ! -e $dir/complete ]]; then
        command -v apt-get >/dev/null || return 0
        say "Unpacking Prometheus in $dir"
        # From Debian 13 on, promtool has a package of its own.
        [[ $(apt-cache search --names-only '^promtool$') ]] && names+=(promtool)
        rm -rf "$dir"
        mkdir -p "$dir"
        (cd "$dir" && apt-get download -qq "${names[@]}") >&2
        for package in "$dir"/*.deb; do
            dpkg-deb --extract "$package" "$dir"
        done
        touch "$dir/complete"
    fi
    export BOXFLEET_TEST_PROMETHEUS=$dir/usr/bin
}
