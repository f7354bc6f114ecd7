# shellcheck shell=bash
# E2B's SDKs other than the one in tests/requirements.txt, and the frameworks that use them. Source
# setup.sh first.

# shellcheck source=scripts/lib/conda.sh
source "${root:?}/scripts/lib/conda.sh"
# shellcheck source=scripts/lib/npm.sh
source "$root/scripts/lib/npm.sh"

# Exports BOXFLEET_TEST_OLD_E2B, a Python with the old SDK. With micromamba it also exports
# BOXFLEET_TEST_NPM_E2B, the directory with npm's SDKs, and BOXFLEET_TEST_NODE, as they need Node 22.
fetch_e2b_sdks() {
    local venv
    make_venv tests/e2b_sdk/requirements-old.txt
    export BOXFLEET_TEST_OLD_E2B=$venv/bin/python
    conda_install nodejs-22.19 'nodejs>=22.19,<23' || return 0
    PATH=${cache:?}/nodejs-22.19/bin:$PATH npm_install e2b-sdks e2b@2.62.1 @e2b/code-interpreter@2.9.1
    export BOXFLEET_TEST_NODE=$cache/nodejs-22.19/bin/node BOXFLEET_TEST_NPM_E2B=$cache/e2b-sdks
}

# Their sandboxes' image, which would take minutes beside other tests. Call make_test_python first.
make_e2b_image() {
    ((EUID == 0)) || return 0
    install_packages debootstrap
    PYTHONPATH=$root/tests "${python:?}" -c 'from harness import e2b_fleet; e2b_fleet.image_path()' >&2
}

# Exports a Python for each set of frameworks, as their requirements conflict.
fetch_e2b_frameworks() {
    local venv
    make_venv tests/adapters/requirements-e2b.txt
    export BOXFLEET_TEST_E2B_FRAMEWORKS=$venv/bin/python
    make_venv tests/adapters/requirements-openai-agents.txt
    export BOXFLEET_TEST_OPENAI_AGENTS=$venv/bin/python
}
