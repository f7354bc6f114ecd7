# shellcheck shell=sh
# Packs a directory. On success, each line of stderr names a skipped entry.
# Arguments: the absolute paths of the directory and of the tar.
set -eu
cd "$1"
command -v tar >/dev/null || {
    echo "copying a directory needs tar in the sandbox" >&2
    exit 1
}
umask 077
tar -cf "$2" --exclude="${2##*/}" . || echo "tar ended with code $?" >&2
