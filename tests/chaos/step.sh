# shellcheck shell=bash disable=SC2154
# The command of a step job. It adds its id to the file `trail`, with the digest of a new file of
# random data. It checks the files of the last three lines, and prints the ids.
mkdir -p data && head -c 30000 /dev/urandom >"data/$id" || exit 99 # WRITE_FAILED
sum=$(sha256sum "data/$id")
echo "$sum" >>trail || exit 99
mapfile -t lines <trail
((${#lines[@]} < 4)) || rm -f "${lines[-4]##* }"
((${#lines[@]} < 3)) && checked=("${lines[@]}") || checked=("${lines[@]: -3}")
printf '%s\n' "${checked[@]}" | sha256sum --check --quiet >&2 || exit 1
echo "${lines[@]##*/}"
