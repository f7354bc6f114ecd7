/* Sends ssh through the proxy. ssh takes no setting from a variable, and the image's settings are
 * read-only, so links to the guest program stand in front of the real programs on the PATH. */
#pragma once

#include <stdbool.h>

/* ssh, scp and sftp, and then NULL. */
extern const char *const proxy_ssh_programs[];

/* The name of the link that ssh runs as its ProxyCommand. */
#define PROXY_SSH_CONNECT "boxfleet-connect"

/* Whether the guest program was started through one of these links. */
bool proxy_ssh_is_called(const char *program);

/* Replaces the process with the real program, or returns an exit code. */
int proxy_ssh_main(char **argv);
