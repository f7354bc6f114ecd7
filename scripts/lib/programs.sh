# shellcheck shell=bash
# Installs the programs that tests/e2e/test_real_programs.py runs. Source setup.sh first.

install_real_programs() {
    install_packages default-jdk-headless maven chromium libreoffice-writer fonts-dejavu-core \
        python3-venv nodejs
    # NodeSource's package of Node includes npm, and conflicts with Debian's.
    [[ -e /usr/bin/npm ]] || install_packages npm
}
