# shellcheck shell=sh
# From boxfleet. Most systems' /etc/profile resets PATH, which would drop the user's installs and
# the sandbox's own programs. This gives a login shell the PATH that its job started with.
if [ -n "${SANDBOX_PATH-}" ]; then
    PATH=$SANDBOX_PATH
fi
