#include "lib/fs/real_path.h"

#include <string.h>

#include "lib/util/path.h"

char *real_path_of(const char *path)
{
    AUTO_FREE char *head = mem_strdup(path);
    for (char *slash;; *slash = '\0') {
        AUTO_FREE char *real = realpath(*head ? head : "/", NULL);
        slash = strrchr(head, '/');
        if (real || !slash) {
            const char *rest = path + strlen(head);
            return path_resolve(real ? real : "/", rest + strspn(rest, "/"));
        }
    }
}
