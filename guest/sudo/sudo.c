#include <stdio.h>
#include <sys/stat.h>

#include "guest/sudo/private.h"

/* Sandboxes may share a network namespace, and with it the abstract addresses. */
socklen_t sudo_address(struct sockaddr_un *address)
{
    struct stat pid_namespace = {0};
    stat("/proc/self/ns/pid", &pid_namespace);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int len = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "boxfleet-sudo-%llu",
                       (unsigned long long)pid_namespace.st_ino);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

int sudo_fail(const char *format, ...)
{
    FORMAT_VARARGS(text, format);
    fprintf(stderr, "sudo: %s\n", text);
    return SUDO_FAILURE;
}
