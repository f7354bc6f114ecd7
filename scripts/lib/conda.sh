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

# Sets $conda_libraries to a directory with the current librdkafka, hiredis and libmicrohttpd, and
# the OpenSSL, libcurl and zlib that they use. Without micromamba it fails, and with CI=true that is
# fatal.
fetch_conda_libraries() {
    conda_libraries=${cache:?}/librdkafka-2.14-libmicrohttpd-1
    conda_install "${conda_libraries##*/}" 'librdkafka>=2.14' 'libhiredis>=1.3' \
        'libmicrohttpd>=1' zlib && return
    [[ ${CI:-} != true ]] || die "micromamba is missing, which CI does not allow"
    say "micromamba is missing, so the tests on the current libraries are skipped"
    return 1
}

# build_conda [CMAKE_OPTION...]: a release build on those libraries, in build-conda. The guest is
# linked without pkg-config, so it stays static and uses the system's libraries.
build_conda() {
    # An RPATH, unlike a RUNPATH, also holds for the system's libarchive. That would otherwise load
    # a libnettle that is too old for this GnuTLS.
    build build-conda "-DCMAKE_PREFIX_PATH=${conda_libraries:?}" -DBOXFLEET_WERROR=ON \
        -DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags "$@"
}
