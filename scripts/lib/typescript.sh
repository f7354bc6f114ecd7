# shellcheck shell=bash
# The tools of examples/typescript. Source setup.sh first.

# shellcheck source=scripts/lib/node.sh
source "${root:?}/scripts/lib/node.sh"
# shellcheck source=scripts/lib/npm.sh
source "$root/scripts/lib/npm.sh"

# Exports BOXFLEET_TEST_TYPESCRIPT, a node_modules with what the example's package.json pins.
fetch_typescript() {
    local packages
    install_node
    read -ra packages < <(node -p 'Object.entries(require(process.argv[1]).devDependencies)
        .map((pin) => pin.join("@")).join(" ")' "$root/examples/typescript/package.json")
    npm_install typescript "${packages[@]}"
    export BOXFLEET_TEST_TYPESCRIPT=${cache:?}/typescript/node_modules
}

# On a copy, so that the checkout gets no node_modules.
lint_typescript() (
    copy=$(mktemp -d)
    trap 'rm -rf "$copy"' EXIT
    cp "$root"/examples/typescript/*.{ts,js,json} "$copy"
    cd "$copy" || exit
    ln -s "${BOXFLEET_TEST_TYPESCRIPT:?}" node_modules
    node_modules/.bin/tsc --noEmit && node_modules/.bin/eslint --max-warnings 0 .
)
