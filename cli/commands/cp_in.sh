# shellcheck shell=sh
# The sandbox's half of copying in: moves the attachment `data` to its destination.
# Arguments: the turn; "folder" for a directory, or a file's mode; the source's name; the absolute
# destination.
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
    # tar would remove a file to create a directory of the same name.
    tar -tf "$inbox/data" | while IFS= read -r entry; do
        if [ "$entry" != "${entry%/}" ] && [ -e "./${entry%/}" ] && [ ! -d "./$entry" ]; then
            printf '%s/%s is not a directory: remove it, or give another destination\n' "$target" "${entry%/}" >&2
            exit 1
        fi
    done
    tar -xof "$inbox/data"
elif [ -d "$target" ]; then
    printf '%s is a directory: remove it, or give another name\n' "$target" >&2
    exit 1
else
    chmod "$kind" "$inbox/data"
    mkdir -p "${target%/*}/"
    mv -f "$inbox/data" "$target"
fi
