# shellcheck shell=bash
# What the tests of code cells run on. Source setup.sh first, and call make_test_python.

# shellcheck source=scripts/lib/conda.sh
source "${root:?}/scripts/lib/conda.sh"

# pip_install NAME PACKAGE...: puts the packages in $cache/NAME on first use.
pip_install() {
    local dir=${cache:?}/$1
    shift
    [[ -e $dir/complete ]] && return
    say "Installing from PyPI in $dir: $*"
    rm -rf "$dir"
    "${python:?}" -m pip install -q --target "$dir" "$@" >&2
    touch "$dir/complete"
}

# Exports BOXFLEET_TEST_CELL_PACKAGES: the directories of pandas with matplotlib, of IPython, and
# with micromamba of the oldest Python that cells support.
fetch_cell_packages() {
    pip_install pandas-3.1.2 pandas==3.1.2 matplotlib==3.11.2
    pip_install ipython-9.19.1 ipython==9.19.1
    export BOXFLEET_TEST_CELL_PACKAGES=$cache/pandas-3.1.2:$cache/ipython-9.19.1
    if conda_install python-3.5 python=3.5; then
        BOXFLEET_TEST_CELL_PACKAGES+=:$cache/python-3.5
    fi
}
