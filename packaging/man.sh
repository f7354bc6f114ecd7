#!/usr/bin/env bash
# Writes the manual page from the program's --help output, so that the two cannot differ.
#
#   packaging/man.sh PROGRAM FILE.gz
set -euo pipefail
program=$1
settings='/^Each setting is also/,$'

# Turns help text into man(7) markup.
typeset_help() {
    # shellcheck disable=SC2016 # the backquotes are literal
    sed -z -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" -e 's/`\([^`]*\)`/\\fB\1\\fR/g' |
        awk -f "$(dirname "$0")/man.awk"
}

overview=$("$program" --help)
commands=$(sed -n '/^Example/q; s/^  \([a-z]\+\)  .*/\1/p' <<<"$overview")
{
    printf '.TH BOXFLEET 1 "" "%s" "User Commands"\n.nh\n.ad l\n' "$("$program" --version)"
    printf '.SH NAME\n%s\n' "$(sed 's/ / \\- /; s/\.$//; q' <<<"$overview")"
    echo .SH DESCRIPTION
    sed 1d <<<"$overview" | typeset_help
    echo .SH COMMANDS
    for command in $commands; do
        echo ".SS $command"
        "$program" "$command" --help | sed "${settings}d" | typeset_help
    done
    echo .SH SETTINGS
    "$program" worker --help | sed -n "${settings}p" | typeset_help
    printf '.SH SEE ALSO\nThe manual, which starts at\n.IR /usr/share/doc/boxfleet/README.md .\n'
} | gzip -9n >"$2"
