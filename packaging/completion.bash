# shellcheck shell=bash
# Completion for boxfleet in bash. It reads the program's --help, and so knows the commands and flags
# of whichever version is installed.

# Prints the candidates for the current word. If there are none, the shell completes file names.
_boxfleet_words() {
    local program=${COMP_WORDS[0]/#\~/$HOME} command=${COMP_WORDS[1]}
    if ((COMP_CWORD == 1)); then
        "$program" --help | sed -n '/^Example/q; s/^  \([a-z]\+\)  .*/\1/p'
        echo --help --version
    elif [[ " ${COMP_WORDS[*]:0:$COMP_CWORD} " == *" -- "* ]]; then
        return
    elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
        # Skip the prose, which may name other commands' flags.
        "$program" "$command" --help | grep -E '^(Usage:| +boxfleet | +-)' |
            grep -oE -- '--[a-z][a-z0-9-]*'
        echo --help --config --brokers --redis --blobs
    elif ((COMP_CWORD == 2)) || [[ $COMP_CWORD == 4 && ${COMP_WORDS[2]} =~ ^-(s|-session)$ ]]; then
        # The verbs, also of a line such as: boxfleet port -s SESSION [OPTION...] close PORT | list
        "$program" "$command" --help | sed -E 's/ -s SESSION \[OPTION...\]//; s/( [A-Z]+)? \| /|/g' |
            sed -nE '/^$/q; s/^(Usage:)? +boxfleet [a-z]+ ([a-z|]+).*/\2/p' | tr '|' ' '
    fi
}

_boxfleet() {
    local words
    words=$(_boxfleet_words 2>/dev/null)
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "${COMP_WORDS[COMP_CWORD]}")
}

complete -o default -F _boxfleet boxfleet
