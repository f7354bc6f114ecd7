#include "proto/paths.h"

#include <string.h>
#include <strings.h>

#include "lib/util/text.h"

bool path_is_cache(const char *name)
{
    static const char *const names[] = {"__pycache__", "__MACOSX",    ".DS_Store",
                                        "Thumbs.db",   "desktop.ini", NULL};
    return text_in(name, names) || text_starts(name, "._");
}

bool path_is_excluded(const char *name)
{
    return path_is_cache(name) || text_equal(name, ".git") || text_equal(name, ".venv");
}

bool path_is_skill_doc(const char *name)
{
    return strcasecmp(name, "SKILL.md") == 0;
}

char *path_set_aside(const char *path)
{
    int root_len = (int)strcspn(path, "/");
    return mem_printf("%.*s/" DISPLACED_DIR "/covered%s", root_len, path, path + root_len);
}
