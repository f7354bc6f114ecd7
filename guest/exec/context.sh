# shellcheck shell=sh
# Runs the script $1 for a command that has a context. Before and after it, the shell appends its
# exported variables, its directory and a NUL to descriptor 15, which context.c reads.
#
# The guest drops the comments and joins the lines, so that the script's line numbers start at 1.

# Returns $1. The sticky bit shows that the script has not reused the descriptor.
__boxfleet_report() {
    if [ -k /proc/self/fd/15 ]; then
        { export -p; pwd; printf '\0'; } >>/proc/self/fd/15 || :;
    fi;
    return "$1";
};
__boxfleet_script=$1;
shift;
__boxfleet_report 0;
trap '{ __boxfleet_report 0; } 2>/dev/null' EXIT;
eval "$__boxfleet_script";
# The script may have replaced the trap. Redirected and in a list, so that set -x and -e ignore it.
{ __boxfleet_report $? && :; } 2>/dev/null
