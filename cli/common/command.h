/* The subcommands of `boxfleet`. A new one needs a file, a help text and a row in main.c. */
#pragma once

#include "lib/config/config.h"

#define EXIT_USAGE 2
#define EXIT_TIMED_OUT 124
#define EXIT_NOT_RUN 125   /* for commands that pass on a program's exit code */
#define EXIT_SIGNALLED 128 /* plus the signal's number */

#define DEV_DIR ".boxfleet" /* the default data directory of `boxfleet dev` */

struct invocation {
    json_object *options; /* by name, with _ for -: true, a string, or an array of strings */
    json_object *words;   /* the positional arguments */
    struct config config;
};

/* Returns the exit code. Unless that is 0, main prints the error if one is set. */
typedef int command_fn(struct invocation *call, struct error *err);

command_fn command_dev, command_submit, command_exec, command_blob, command_status;
command_fn command_dashboard, command_shell, command_skill, command_cp, command_gc, command_doctor;
command_fn command_drain, command_session, command_job, command_dead, command_tenant;
command_fn command_code, command_snapshot, command_key, command_port;

/* `own` is the NULL-terminated list of the command's own options. With `stop_at_word`, the first
 * positional argument ends the options, as `--` always does. */
bool options_parse(struct invocation *call, const char *const *own, bool stop_at_word, char **argv,
                   struct error *err);

/* Prints the help for the settings of config.h. */
void options_print_settings(void);

/* Reads a numeric option from 0 to `max`, or gives `fallback` if it is absent. */
bool option_number(const struct invocation *call, const char *name, double fallback, double max,
                   double *number, struct error *err);

/* --limit, the maximum number of rows in a listing. */
bool option_limit(const struct invocation *call, size_t *limit, struct error *err);

/* Adds each NAME=VALUE of a repeated option to `object`. A name alone in --env takes its value from
 * the environment. */
bool option_pairs(const struct invocation *call, const char *option, json_object *object,
                  struct error *err);

/* --tenant, or the default tenant. NULL if the name is invalid. */
const char *option_tenant(const struct invocation *call, struct error *err);

/* Sets the error and returns EXIT_USAGE. */
int usage_error(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
