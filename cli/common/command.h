/* The commands of the one binary. Adding one is a file, a help text and a row in main.c. */
#pragma once

#include "lib/config/config.h"

#define EXIT_USAGE 2
#define EXIT_NOT_RUN 125 /* of `exec`, whose other codes are the command's */

/* An option of one command. Every setting of config.h is an option of all. */
struct option_spec {
    const char *name; /* NULL ends a table */
    char letter;
    enum { OPTION_FLAG, OPTION_VALUE, OPTION_LIST } kind;
};

struct invocation {
    json_object *options; /* by name, with _ for -: true, a string, or an array of them */
    json_object *words;   /* the arguments that are no options */
    struct config config;
};

/* Returns the exit code. An error that it sets is printed. */
typedef int command_fn(struct invocation *call, struct error *err);

command_fn command_dev, command_submit, command_exec, command_blob, command_status;
command_fn command_dashboard, command_shell, command_skill, command_cp, command_gc, command_doctor;
command_fn command_drain, command_session, command_job, command_dead, command_tenant;

/* With `stop_at_operand`, the first word ends the options, as `--` always does. */
bool options_parse(struct invocation *call, const struct option_spec *specs, bool stop_at_operand,
                   char **argv, struct error *err);

/* A numeric option, or `fallback` if it is not given. */
bool option_number(const struct invocation *call, const char *name, double fallback, double least,
                   double most, double *number, struct error *err);

/* --limit, the most rows of a list. */
bool option_limit(const struct invocation *call, size_t *limit, struct error *err);

/* --tenant, else the default one. NULL if it is not valid. */
const char *option_tenant(const struct invocation *call, struct error *err);

/* Sets the error and returns EXIT_USAGE. */
int usage_error(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Where `boxfleet dev` keeps its files unless told otherwise. */
#define DEV_DIR ".boxfleet"
