# shellcheck shell=bash
# Programs and libraries from conda-forge. Source setup.sh first.

# conda_install NAME PACKAGE...: puts the packages in $cache/NAME on first use. Fails silently
# if they are not installed and micromamba is missing.
conda_install() {
    local dir=${cache:?}/$1
    shift
    [[ -e $dir/complete ]] && return
    command -v micromamba >/dev/null || return 1
    say "Installing from conda-forge in $dir: $*"
    rm -rf "$dir"
    micromamba create -q -y -p "$dir" --override-channels -c conda-forge "$@" >&2 ||
        die "micromamba could not install $*"
    touch "$dir/complete"
}

# Sets $conda_libraries to a directory with the current librdkafka and hiredis, and the OpenSSL,
# libcurl and zlib that they use. Without micromamba it fails, and with CI=true that is fatal.
fetch_conda_libraries() {
    conda_libraries=${cache:?}/librdkafka-2.14
    conda_install "${conda_libraries##*/}" 'librdkafka>=2.14' 'libhiredis>=1.3' zlib && return
    [[ ${CI:-} != true ]] || die "micromamba is missing, which CI does not allow"
    say "micromamba is missing, so the tests on the current librdkafka and hiredis are skipped"
    return 1
}

# build_conda [CMAKE_OPTION...]: a release build on those libraries, in build-conda. The guest is
# linked without pkg-config, so it stays static and uses the system's libraries.
build_conda() {
    build build-conda "-DCMAKE_PREFIX_PATH=${conda_libraries:?}" -DBOXFLEET_WERROR=ON "$@"
}
