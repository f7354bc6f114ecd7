# shellcheck shell=sh
# The sandbox's half of copying in: moves the attachment `data` to its place.
# Arguments: the turn; folder, program or file; the source's name; the absolute destination.
set -eu
inbox=/workspace/inbox/$1 outbox=/workspace/outbox/$1 kind=$2 name=$3 target=$4
trap 'rm -rf "$inbox" "$outbox"' EXIT

case $target in */) mkdir -p "$target" ;; esac
if [ -d "$target" ]; then
    target=$target/$name
fi

if [ "$kind" = folder ]; then
    mkdir -p "$target"
    cd "$target"
    tar -xof "$inbox/data"
elif [ -d "$target" ]; then
    printf '%s is a folder: remove it, or give another name\n' "$target" >&2
    exit 1
else
    if [ "$kind" = program ]; then
        chmod +x "$inbox/data"
    fi
    mkdir -p "${target%/*}/"
    mv -f "$inbox/data" "$target"
fi
