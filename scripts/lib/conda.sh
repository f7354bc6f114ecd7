# shellcheck shell=bash
# Programs and libraries from conda-forge. Source setup.sh first.

# conda_install NAME PACKAGE...: puts the packages in $cache/NAME on first use. Fails, with no
# message, if that takes micromamba and there is none.
conda_install() {
    local folder=${cache:?}/$1
    shift
    [[ -e $folder/complete ]] && return
    command -v micromamba >/dev/null || return 1
    say "Installing from conda-forge in $folder: $*"
    rm -rf "$folder"
    micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@" >&2 ||
        die "micromamba could not install $*"
    touch "$folder/complete"
}

# Sets $conda_libraries to a folder with the current librdkafka and hiredis, and the OpenSSL,
# libcurl and zlib that they use. Without micromamba it fails, and with CI=true that is fatal.
fetch_conda_libraries() {
    conda_libraries=${cache:?}/librdkafka-2.14
    conda_install "${conda_libraries##*/}" 'librdkafka>=2.14' 'libhiredis>=1.3' zlib && return
    [[ ${CI:-} != true ]] || die "micromamba is missing, which CI does not allow"
    say "micromamba is missing, so the tests on the current librdkafka and hiredis are skipped"
    return 1
}

# build_conda [CMAKE_OPTION...]: a release build on those libraries, in build-conda. The guest is
# linked without pkg-config, so it stays static, from the system's.
build_conda() {
    build build-conda "-DCMAKE_PREFIX_PATH=${conda_libraries:?}" -DBOXFLEET_WERROR=ON "$@"
}
