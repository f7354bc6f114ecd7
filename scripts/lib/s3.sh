# shellcheck shell=bash
# The S3 server of the tests. Source setup.sh first.

# Exports BOXFLEET_TEST_WEED, the path of SeaweedFS, which comes from conda-forge on first use.
# Without micromamba it stays unset, and the tests that need it are skipped.
fetch_s3_server() {
    local version=4.18
    local folder=${cache:?}/seaweedfs-$version
    [[ -n ${BOXFLEET_TEST_WEED:-} ]] && return
    if [[ ! -e $folder/complete ]]; then
        if ! command -v micromamba >/dev/null; then
            say "micromamba is missing, so the S3 tests will be skipped"
            return
        fi
        say "Installing SeaweedFS from conda-forge in $folder"
        rm -rf "$folder"
        micromamba create -q -y -p "$folder" --override-channels -c conda-forge \
            "seaweedfs=$version" >&2
        touch "$folder/complete"
    fi
    export BOXFLEET_TEST_WEED=$folder/bin/weed
}
