#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "cli/common/command.h"
#include "lib/util/text.h"

int usage_error(struct error *err, const char *format, ...)
{
    FORMAT_VARARGS(message, format);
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

/* Every command accepts these options, and each setting of config.h. */
static const char *const common[] = {"help", "version", "config", "kafka", NULL};

/* An option takes one value, unless it is a flag, or a list that may be repeated. */
static const char *const flags[] = {"help",    "version",     "pretty",  "stdin",        "retry",
                                    "replace", "dry_run",     "json",    "watch",        "no_wait",
                                    "delete",  "yes",         "restart", "merge_output", "public",
                                    "https",   "auto_resume", NULL};
static const char *const lists[] = {"kafka", "env", "alias", "allow_host", "label", "reset", NULL};

static const char *const short_options[UCHAR_MAX + 1] = {
    ['h'] = "help", ['V'] = "version", ['X'] = "kafka", ['s'] = "session", ['w'] = "workdir",
    ['e'] = "env",  ['t'] = "timeout", ['i'] = "stdin", ['u'] = "user"};

static bool fail_unknown_option(const char *const *own, const char *given, const char *name,
                                struct error *err)
{
    if (name && setting_find(profile_settings, name))
        return error_set(err, ERROR_SYSTEM,
                         "%s is not an option: it belongs in a profile of the config file", name);
    AUTO_JS json_object *known = json_object_new_array();
    for (; *own; own++)
        js_push_str(known, *own);
    for (size_t i = 0; common[i]; i++)
        js_push_str(known, common[i]);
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

/* Overwrites a secret in argv, which every user of the machine can read in /proc. */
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
static bool read_option(struct invocation *call, const char *const *own, char ***argv,
                        struct error *err)
{
    char *given = **argv;
    bool is_long = given[1] == '-';
    size_t len = is_long ? strcspn(given, "=") : 2;
    AUTO_FREE char *name = is_long ? replace_char(given + 2, len - 2, '-', '_')
                                   : mem_strdup(short_options[(unsigned char)given[1]]);
    char *value = given[len] ? given + len + is_long : NULL;

    if (!name ||
        !(text_in(name, own) || text_in(name, common) || setting_find(config_settings, name)))
        return fail_unknown_option(own, given, is_long ? name : NULL, err);
    if (text_in(name, flags)) {
        js_set_bool(call->options, name, true);
        return !value ||
               error_set(err, ERROR_SYSTEM, "option %.*s takes no value", (int)len, given);
    }
    if (!value && !(*argv)[1])
        return error_set(err, ERROR_SYSTEM, "option %s needs a value", given);
    value = value ? value : *++*argv;
    if (text_in(name, lists))
        js_push_str(js_array(call->options, name), value);
    else
        js_set_str(call->options, name, value);
    hide_secret(name, value);
    return true;
}

bool options_parse(struct invocation *call, const char *const *own, bool stop_at_word, char **argv,
                   struct error *err)
{
    for (bool only_words = false; *argv; argv++) {
        if (!only_words && text_equal(*argv, "--")) {
            only_words = true;
        } else if (only_words || **argv != '-' || !(*argv)[1]) {
            js_push_str(call->words, *argv);
            only_words = only_words || stop_at_word;
        } else if (!read_option(call, own, &argv, err)) {
            return false;
        }
    }
    return true;
}

void options_print_settings(void)
{
    puts("\nEach setting is also a variable (--lease-sec is BOXFLEET_LEASE_SEC) and a key of the\n"
         "YAML file (lease_sec). Flags win over variables, and variables over the file.\n\n"
         "  --config FILE            the YAML file, which also has `profiles` and `tenants`\n"
         "  -X, --kafka NAME=VALUE   a property of librdkafka; also BOXFLEET_KAFKA_NAME");
    for (const struct setting *setting = config_settings; setting->name; setting++) {
        AUTO_FREE char *flag = replace_char(setting->name, strlen(setting->name), '_', '-');
        printf("  --%-22s %s", flag, setting->help);
        if (setting->fallback)
            printf(" (%s)", setting->fallback);
        putchar('\n');
    }
}

bool option_number(const struct invocation *call, const char *name, double fallback, double max,
                   double *number, struct error *err)
{
    const char *text = js_str(call->options, name);
    const struct setting setting = {name, SETTING_SECONDS, .most = max};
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

bool option_pairs(const struct invocation *call, const char *option, json_object *object,
                  struct error *err)
{
    const json_object *pairs = js_get(call->options, option);
    bool is_env = text_equal(option, "env");
    for (size_t i = 0; i < js_len(pairs); i++) {
        const char *pair = js_str_at(pairs, i);
        const char *equals = strchr(pair, '=');
        AUTO_FREE char *name = mem_strndup(pair, strcspn(pair, "="));
        const char *value = equals ? equals + 1 : is_env ? getenv(name) : NULL;
        if (!value)
            return error_set(err, ERROR_SYSTEM, "--%s %s has no value%s", option, name,
                             is_env ? ", here or in the environment" : ": write NAME=VALUE");
        js_set_str(object, name, value);
    }
    return true;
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
