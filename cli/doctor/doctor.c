/* boxfleet doctor */
#include "cli/doctor/doctor.h"

#include <stdio.h>

#include "cli/common/command.h"
#include "lib/config/fleets.h"
#include "lib/obs/log.h"
#include "lib/util/text.h"

static const struct {
    const char *name;
    void (*check)(struct doctor *doctor);
} parts[] = {
    {"kafka", doctor_check_kafka},     {"redis", doctor_check_redis},
    {"store", doctor_check_store},     {"gateway", doctor_check_gateway},
    {"secrets", doctor_check_secrets}, {"sandboxes", doctor_check_sandboxes},
};

void doctor_report(struct doctor *doctor, enum severity severity, const char *check,
                   const char *format, ...)
{
    static const char *const names[] = {"ok", "warning", "failed"};
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = mem_vprintf(format, args);
    va_end(args);
    for (char *at = text; *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
    AUTO_BUF struct buf line = {0};
    utf8_scrub(&line, bytes_of(text));

    json_object *result = js_push_object(doctor->results);
    js_set_str(result, "check", check);
    js_set_str(result, "status", names[severity]);
    js_set_str(result, "message", buf_text(&line));
    doctor->has_failed |= severity == CHECK_FAILED;
    if (!doctor->is_json) {
        printf("%-8s %-18s %s\n", names[severity], check, buf_text(&line));
        fflush(stdout);
    }
}

int command_doctor(struct invocation *call, struct error *err)
{
    const char *names[COUNT_OF(parts) + 1] = {0};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        names[i] = parts[i].name;
    for (size_t i = 0; i < js_len(call->words); i++) {
        const char *word = js_str_at(call->words, i);
        const char *nearest = text_nearest(word, names);
        if (!text_is_near(word, nearest))
            return usage_error(err, "there is no part \"%s\": --help lists the parts", word);
        if (!text_in(word, names))
            return usage_error(err, "there is no part \"%s\": did you mean \"%s\"?", word, nearest);
    }

    /* With a daemon's settings, retries against S3 could take minutes. */
    call->config.s3_tries = MIN(call->config.s3_tries, 2);
    call->config.s3_timeout_sec = MIN(call->config.s3_timeout_sec, 5);

    AUTO_JS json_object *report = json_object_new_object();
    struct doctor doctor = {&call->config, js_array(report, "checks"),
                            js_bool(call->options, "json")};
    AUTO_FREE char *others = fleet_list_others(doctor.config);
    if (others)
        doctor_report(&doctor, CHECK_OK, "fleet", "this checks %s; use --fleet for %s",
                      fleet_name(doctor.config), others);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        log_setup("boxfleet", LOG_WARNING, LOG_BARE);
        if (!js_len(call->words) || js_contains(call->words, parts[i].name))
            parts[i].check(&doctor);
    }
    js_set_bool(report, "ok", !doctor.has_failed);
    if (doctor.is_json)
        puts(js_text(report).data);
    return doctor.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
