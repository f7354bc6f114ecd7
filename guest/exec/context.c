#include "guest/exec/context.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/exec/exports.h"
#include "guest/fs/file/resolved_path.h"
#include "lib/fs/fs.h"
#include "lib/util/text.h"

#define MAX_REPORT_BYTES ((size_t)(8 * MIB))

extern const char embedded_context_sh[];

bool context_drop_missing_workdir(json_object *message)
{
    json_object *context = exec_request_read(message).context;
    const char *workdir = shell_context_read(context).workdir;
    AUTO_FREE char *inside = workdir ? mem_printf("%s/.", workdir) : NULL;
    struct error ignored;
    AUTO_RESOLVED_PATH struct resolved_path dir = NO_RESOLVED_PATH;
    if (!workdir || (resolved_path_resolve(&dir, inside, RESOLVE_EXISTING, &ignored) &&
                     S_ISDIR(dir.status.st_mode)))
        return false;
    js_remove(context, "workdir");
    return true;
}

int context_open_report(void)
{
    AUTO_FD int report = fs_memory_file("context", bytes_of(""));
    return report >= 0 && fchmod(report, S_ISVTX | 0666) == 0 ? fd_steal(&report) : -1;
}

/* The next shell sets these by itself. */
static bool is_automatic(const char *name)
{
    return text_equal(name, "PWD") || text_equal(name, "_");
}

static json_object *changes_between(const struct exports *before, const struct exports *after)
{
    AUTO_JS json_object *set = json_object_new_object();
    AUTO_JS json_object *unset = json_object_new_array();
    JS_EACH (variable, after->variables) {
        const char *value = js_bytes(variable.value).data;
        if (!is_automatic(variable.key) &&
            !text_equal(value, js_str(before->variables, variable.key)))
            js_set_str(set, variable.key, value);
    }
    JS_EACH (variable, before->variables)
        if (!is_automatic(variable.key) && !js_get(after->variables, variable.key))
            js_push_str(unset, variable.key);
    bool has_moved = !text_equal(before->directory, after->directory);
    return shell_context_write(&(struct shell_context){
        .workdir = has_moved ? after->directory : NULL, .set = set, .unset = unset});
}

json_object *context_read_changes(int report)
{
    AUTO_BUF struct buf text = {0};
    if (lseek(report, 0, SEEK_SET) < 0 || !fs_read_all(report, &text, MAX_REPORT_BYTES) ||
        !text.len || text.data[text.len - 1])
        return NULL;
    const char *before_last = memrchr(text.data, '\0', text.len - 1);
    AUTO_EXPORTS struct exports before = {0};
    AUTO_EXPORTS struct exports after = {0};
    if (!before_last || !exports_parse(&before, text.data) ||
        !exports_parse(&after, before_last + 1))
        return NULL;
    return changes_between(&before, &after);
}

void context_set_variables(const json_object *context, json_object *variables)
{
    struct shell_context fields = shell_context_read(context);
    JS_EACH (variable, fields.set)
        js_set(variables, variable.key, json_object_get(variable.value));
    for (size_t i = 0; i < js_len(fields.unset); i++)
        js_remove(variables, js_str_at(fields.unset, i));
}

void context_enter(const json_object *context, json_object *variables, int errors)
{
    const char *workdir = shell_context_read(context).workdir;
    if (workdir && chdir(workdir) == 0)
        js_set_str(variables, "PWD", workdir);
    else if (workdir)
        dprintf(errors, "boxfleet: the command starts in %s, as %.1000s cannot be entered: %s\n",
                js_str_or(variables, "PWD", ""), workdir, strerror(errno));
}

void context_add_wrapper(json_object *words)
{
    AUTO_BUF struct buf wrapper = {0};
    AUTO_FREE char *lines = mem_strdup(embedded_context_sh);
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));)
        if (*line != '#')
            buf_printf(&wrapper, "%s ", line + strspn(line, " "));
    js_push_str(words, buf_text(&wrapper));
    js_push_str(words, js_str_at(words, 0)); /* $0 */
}
