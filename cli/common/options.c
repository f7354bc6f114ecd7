#include <string.h>

#include "cli/common/command.h"
#include "lib/util/text.h"
#include "proto/job.h"

int usage_error(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = mem_vprintf(format, args);
    va_end(args);
    error_set(err, ERROR_SYSTEM, "%s (see --help)", message);
    return EXIT_USAGE;
}

static char *replace_char(const char *text, size_t len, char from, char to)
{
    char *copy = mem_strndup(text, len);
    for (char *at = copy; (at = strchr(at, from));)
        *at = to;
    return copy;
}

static const struct option_spec common[] = {{"help", 'h', OPTION_FLAG},
                                            {"version", 'V', OPTION_FLAG},
                                            {"config", 0, OPTION_VALUE},
                                            {"kafka", 'X', OPTION_LIST},
                                            {0}};

static bool find(const struct option_spec *specs, const char *name, char letter,
                 struct option_spec *found)
{
    for (; specs && specs->name; specs++)
        if (name ? text_equal(specs->name, name) : specs->letter == letter) {
            *found = *specs;
            return true;
        }
    return false;
}

static bool fail_unknown_option(const struct option_spec *specs, const char *given,
                                const char *name, struct error *err)
{
    if (name && setting_find(profile_settings, name))
        return error_set(err, ERROR_SYSTEM,
                         "%s is no option: it belongs in a profile of the config file", name);
    AUTO_JS json_object *known = json_object_new_array();
    for (; specs && specs->name; specs++)
        js_push_str(known, specs->name);
    for (specs = common; specs->name; specs++)
        js_push_str(known, specs->name);
    for (const struct setting *setting = config_settings; setting->name; setting++)
        js_push_str(known, setting->name);
    AUTO_FREE char **names = js_pointers(known);
    const char *nearest = text_nearest(name ? name : given + 1, (const char *const *)names);
    if (!text_is_near(name ? name : given + 1, nearest))
        return error_set(err, ERROR_SYSTEM, "unknown option %.*s: --help lists the options",
                         (int)strcspn(given, "="), given);
    AUTO_FREE char *flag = replace_char(nearest, strlen(nearest), '_', '-');
    return error_set(err, ERROR_SYSTEM, "unknown option %.*s: did you mean --%s?",
                     (int)strcspn(given, "="), given, flag);
}

/* Any user of the machine can read a process's arguments. */
static void hide_secret(const char *name, char *value)
{
    const struct setting *setting = setting_find(config_settings, name);
    char *equals = strchr(value, '=');
    if (setting && setting->kind == SETTING_SECRET)
        memset(value, '*', strlen(value));
    else if (equals && text_in(name, (const char *[]){"kafka", "env", NULL}))
        memset(equals + 1, '*', strlen(equals + 1));
}

/* Reads the option at **argv, and moves *argv to the last word that it used. */
static bool read_option(struct invocation *call, const struct option_spec *specs, char ***argv,
                        struct error *err)
{
    char *given = **argv;
    bool is_long = given[1] == '-';
    size_t len = is_long ? strcspn(given, "=") : 2;
    AUTO_FREE char *name = is_long ? replace_char(given + 2, len - 2, '-', '_') : NULL;
    char *value = given[len] ? given + len + is_long : NULL;

    struct option_spec spec = {name, 0, OPTION_VALUE};
    if (!find(specs, name, given[1], &spec) && !find(common, name, given[1], &spec) &&
        !(name && setting_find(config_settings, name)))
        return fail_unknown_option(specs, given, name, err);
    if (spec.kind == OPTION_FLAG) {
        js_set_bool(call->options, spec.name, true);
        return !value ||
               error_set(err, ERROR_SYSTEM, "option %.*s takes no value", (int)len, given);
    }
    if (!value && !(*argv)[1])
        return error_set(err, ERROR_SYSTEM, "option %s needs a value", given);
    value = value ? value : *++*argv;
    if (spec.kind == OPTION_LIST)
        js_push_str(js_array(call->options, spec.name), value);
    else
        js_set_str(call->options, spec.name, value);
    hide_secret(spec.name, value);
    return true;
}

bool options_parse(struct invocation *call, const struct option_spec *specs, bool stop_at_operand,
                   char **argv, struct error *err)
{
    for (bool only_operands = false; *argv; argv++) {
        if (!only_operands && text_equal(*argv, "--")) {
            only_operands = true;
        } else if (only_operands || **argv != '-' || !(*argv)[1]) {
            js_push_str(call->words, *argv);
            only_operands |= stop_at_operand;
        } else if (!read_option(call, specs, &argv, err)) {
            return false;
        }
    }
    return true;
}

bool option_number(const struct invocation *call, const char *name, double fallback, double least,
                   double most, double *number, struct error *err)
{
    const char *text = js_str(call->options, name);
    const struct setting setting = {name, SETTING_SECONDS, .least = least, .most = most};
    *number = fallback;
    return !text || setting_apply(&setting, number, text, err);
}

bool option_limit(const struct invocation *call, size_t *limit, struct error *err)
{
    const struct setting setting = {"limit", SETTING_INT, .least = 1, .most = 100000};
    int64_t number = 0;
    bool is_valid = setting_apply(&setting, &number, js_str_or(call->options, "limit", "100"), err);
    *limit = (size_t)number;
    return is_valid;
}

const char *option_tenant(const struct invocation *call, struct error *err)
{
    const char *tenant = js_str_or(call->options, "tenant", DEFAULT_TENANT);
    if (text_is_word(tenant))
        return tenant;
    error_set(
        err, ERROR_SYSTEM,
        "--tenant must be 1 to 64 of A-Z, a-z, 0-9, _ . and -, starting with a letter or digit");
    return NULL;
}
