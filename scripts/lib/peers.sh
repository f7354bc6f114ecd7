# shellcheck shell=bash
# The other sandbox systems that scripts/bench measures. Source setup.sh first.

# install_peer NAME REQUIREMENT...: each gets its own venv, as their requirements conflict.
# One that cannot be installed is left out, and its suite says so.
install_peer() {
    local venv=$BOXFLEET_TEST_PEERS/$1
    shift
    [[ $(cat "$venv/complete" 2>/dev/null) == "$*" ]] && return
    say "Installing $* in $venv"
    if /usr/bin/python3 -m venv --clear "$venv" && "$venv/bin/pip" install -q "$@" >&2; then
        echo "$*" >"$venv/complete"
    else
        say "$1 could not be installed"
    fi
}

install_peers() {
    export BOXFLEET_TEST_PEERS=${cache:?}/peers
    install_peer swerex swe-rex==1.4.0
    install_peer langbot langbot-plugin==0.7.18
}
