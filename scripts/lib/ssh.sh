# shellcheck shell=bash
# Installs what the tests of the command backend run. Source setup.sh first.

# Debian would start an sshd that listens on every address, unless this file is there.
install_ssh() {
    local marker=/etc/ssh/sshd_not_to_be_run as_root=()
    install_packages busybox-static openssh-client
    [[ -e /usr/sbin/sshd ]] && return
    if command -v dpkg-query >/dev/null; then
        say "Making $marker, as the tests need no ssh service. Remove it if you want one."
        ((EUID == 0)) || as_root=(sudo)
        "${as_root[@]}" touch "$marker"
    fi
    install_packages openssh-server
}
