# shellcheck shell=bash
# Packages from npm. Source setup.sh first, and have Node installed.

# npm_install NAME PACKAGE@VERSION...: puts the packages in $cache/NAME/node_modules, unless
# exactly those are there. Their install scripts do not run.
npm_install() {
    local dir=${cache:?}/$1
    shift
    [[ $(cat "$dir/complete" 2>/dev/null) == "$*" ]] && return
    # NodeSource's package of Node includes npm, and conflicts with Debian's.
    command -v npm >/dev/null || install_packages npm
    say "Installing from npm in $dir: $*"
    rm -rf "$dir"
    mkdir -p "$dir"
    npm install --prefix "$dir" --save-exact --ignore-scripts --no-audit --no-fund \
        --no-update-notifier --loglevel=error "$@" >&2
    echo "$*" >"$dir/complete"
}
