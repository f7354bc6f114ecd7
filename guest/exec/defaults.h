/* Default settings for the programs that commands run: git, pip, npm, Node and ssh. They are files,
 * since a program ranks a system-wide file below the user's own, and a variable above it.
 * environment.c points the programs at them. They are in /dev/shm, which is writable on every
 * backend and never saved. */
#pragma once

#include <stdbool.h>

#define DEFAULTS_DIR "/dev/shm/.boxfleet"
#define DEFAULTS_BIN "bin"             /* last on the PATH: names that the sandbox lacks */
#define DEFAULTS_PROXY_BIN "proxy-bin" /* first on the PATH: see proxy_ssh.h */
#define DEFAULTS_GIT "git-system"
#define DEFAULTS_NPM "npmrc"
#define DEFAULTS_NODE_PROXY "proxy.cjs"

/* For a root sandbox, before its image is recorded. Has /etc/gitconfig include git's defaults, so
 * that `git config --system` still writes to that file. */
void defaults_include_in_root(void);

/* For the guest, before each program. Writes the files if they are missing or out of date. */
void defaults_refresh(void);

/* Whether all the files were written. */
bool defaults_exist(void);
