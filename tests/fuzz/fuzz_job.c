/* Any Kafka record gets a result on an allowed topic, and normalizing a job is idempotent. */
#include "lib/util/text.h"
#include "proto/job.h"
#include "tests/fuzz/fuzz.h"

static const struct job_rules rules = {.max_bytes = 3000, .reply_prefix = "results"};

static void check_envelope(const struct envelope *envelope)
{
    const char *parts[] = {envelope->id, envelope->type, envelope->session, envelope->meta};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert(!parts[i] || (*parts[i] && utf8_valid(bytes_of(parts[i]))));
    assert(!envelope->id || strlen(envelope->id) <= 128);
    assert(!envelope->session || strlen(envelope->session) <= 256);
    assert(text_is_word(envelope->tenant));
    assert(!envelope->reply_to || text_starts(envelope->reply_to, rules.reply_prefix));
    AUTO_JS json_object *meta = envelope->meta ? js_parse(bytes_of(envelope->meta)) : NULL;
    assert(!envelope->meta || json_object_is_type(meta, json_type_object));
}

void fuzz(struct bytes input)
{
    struct error err = {0};
    CLEANUP(job_free) struct job job;
    bool is_valid = job_parse(&job, input, &rules, &err);
    check_envelope(&job.envelope);
    assert(is_valid == (job.body != NULL));
    if (!is_valid) {
        assert(text_equal(error_status(err.code), "rejected") && *err.message);
        return;
    }
    struct bytes normal = js_text(job.body);
    assert(job.envelope.id && job.envelope.type && utf8_valid(normal));

    CLEANUP(job_free) struct job again;
    is_valid = job_parse(&again, normal, &(struct job_rules){SIZE_MAX, ""}, &err);
    assert(is_valid && are_same(js_text(again.body), normal));
    assert(text_equal(again.envelope.id, job.envelope.id));
    assert(text_equal(again.envelope.session, job.envelope.session));
}
