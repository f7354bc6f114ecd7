# shellcheck shell=bash
# A development server for the tests of previews. Source setup.sh first.

# shellcheck source=scripts/lib/node.sh
source "${root:?}/scripts/lib/node.sh"
# shellcheck source=scripts/lib/npm.sh
source "$root/scripts/lib/npm.sh"

fetch_vite() {
    install_node
    npm_install vite vite@8.4.6
    export BOXFLEET_TEST_VITE=${cache:?}/vite/node_modules
}
