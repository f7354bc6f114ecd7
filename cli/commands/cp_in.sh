# shellcheck shell=sh
# Unpacks the tar on standard input into a directory, whose absolute path is the argument.
set -eu
target=$1
mkdir -p "$target"
cd "$target"

# tar would remove a file to create a directory of the same name. Standard input is a file, and
# opening it anew leaves its position at the start.
tar -tf - </proc/self/fd/0 | while IFS= read -r entry; do
    if [ "$entry" != "${entry%/}" ] && [ -e "./${entry%/}" ] && [ ! -d "./$entry" ]; then
        printf '%s/%s is not a directory: remove it, or give another destination\n' "$target" "${entry%/}" >&2
        exit 1
    fi
done
tar -xof -
