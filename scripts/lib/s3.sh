# shellcheck shell=bash
# The S3 server of the tests. Source setup.sh first.

# shellcheck source=scripts/lib/conda.sh
source "${root:?}/scripts/lib/conda.sh"

# Exports BOXFLEET_TEST_WEED, the path of SeaweedFS, which comes from conda-forge on first use.
# Without micromamba it stays unset, and the tests that need it are skipped.
fetch_s3_server() {
    local version=4.18
    [[ -n ${BOXFLEET_TEST_WEED:-} ]] && return
    if conda_install "seaweedfs-$version" "seaweedfs=$version"; then
        export BOXFLEET_TEST_WEED=${cache:?}/seaweedfs-$version/bin/weed
    else
        say "micromamba is missing, so the S3 tests will be skipped"
    fi
}
