#include "proto/paths.h"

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
    const char *workspace = &WORKSPACE[1];
    const char *rest = path_below(path, workspace);
    return mem_printf("%s/" DISPLACED_DIR "/covered%c%s", workspace, rest ? '/' : '-',
                      rest ? rest : path);
}
