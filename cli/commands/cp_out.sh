# shellcheck shell=sh
# The sandbox's half of copying out: leaves one file in the outbox, named "folder" for a
# directory's tar, or else by its mode. On success, each line of stderr names a skipped entry.
# Arguments: the turn; the absolute source.
set -eu
turn=$1 outbox=/workspace/outbox/$1 source=$2

if [ -d "$source" ]; then
    cd "$source"
    command -v tar >/dev/null || {
        echo "copying a directory needs tar in the sandbox" >&2
        exit 1
    }
    mkdir -p "$outbox"
    tar -cf "$outbox/folder" --exclude="$turn" . || echo "tar ended with code $?" >&2
elif [ -f "$source" ]; then
    # A copy, since a file that a program has open for writing would not be collected.
    mkdir -p "$outbox"
    cp "$source" "$outbox/$(stat -L -c %a "$source")"
else
    printf 'the sandbox has no file or directory %s\n' "$source" >&2
    exit 1
fi
