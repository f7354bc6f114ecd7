# shellcheck shell=bash
# Node.js and npm for the tests and lint. Source setup.sh first.

# shellcheck source=scripts/lib/conda.sh
source "${root:?}/scripts/lib/conda.sh"

# Vite needs 20.19, or from 22 on 22.12, and ESLint 22.13.
has_recent_node() {
    command -v node >/dev/null && command -v npm >/dev/null && node -e '
        const [major, minor] = process.versions.node.split(".").map(Number);
        process.exit((major === 20 ? minor >= 19 : major * 100 + minor >= 2213) ? 0 : 1)'
}

# Leaves a recent node and npm on PATH: the machine's, or else conda-forge's or Debian's.
install_node() {
    has_recent_node && return
    if conda_install nodejs-22 'nodejs>=22.13,<23'; then
        export PATH=${cache:?}/nodejs-22/bin:$PATH
    else
        install_packages nodejs npm
    fi
    has_recent_node || die "Node.js 20.19 or 22.13 or later is needed: install it, or micromamba"
}
