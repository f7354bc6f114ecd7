# shellcheck shell=bash
# The browser and the Prometheus of the tests. Source setup.sh first.

# Exports BOXFLEET_TEST_PROMETHEUS, a folder with prometheus and promtool. Installing Debian's package
# would start a service, so it is only unpacked. Without apt, the tests that need it are skipped.
fetch_monitoring() {
    local folder=${cache:?}/prometheus names=(prometheus) package
    command -v chromium >/dev/null || install_packages chromium
    [[ -n ${BOXFLEET_TEST_PROMETHEUS:-} ]] && return
    if [[ ! -e $folder/complete ]]; then
        command -v apt-get >/dev/null || return 0
        say "Unpacking Prometheus in $folder"
        # From Debian 13 on, promtool has a package of its own.
        [[ $(apt-cache search --names-only '^promtool$') ]] && names+=(promtool)
        rm -rf "$folder"
        mkdir -p "$folder"
        (cd "$folder" && apt-get download -qq "${names[@]}") >&2
        for package in "$folder"/*.deb; do
            dpkg-deb --extract "$package" "$folder"
        done
        touch "$folder/complete"
    fi
    export BOXFLEET_TEST_PROMETHEUS=$folder/usr/bin
}
