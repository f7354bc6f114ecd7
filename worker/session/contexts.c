#include "worker/session/contexts.h"

#include <pthread.h>

#include "lib/util/base64.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"
#include "worker/session/private.h"

#define MAX_STATES 64
#define MAX_TOTAL_BYTES ((size_t)(256 * KIB))
#define MAX_NAMES 320 /* with those that are empty or dropped */

/* The field is this in base64, since variables and paths are any bytes. */
#define STORED_CONTEXTS(F) F(INTEGER, changed_ms) F(ANY, states)
MESSAGE(stored_contexts, STORED_CONTEXTS)

struct contexts {
    pthread_mutex_t lock;
    json_object *states; /* by name, least recently used first; or NULL */
    int64_t changed_ms;  /* since 1970, and rising with each change */
    char *field;         /* or NULL */
};

struct contexts *contexts_new(void)
{
    struct contexts *self = mem_alloc(sizeof *self);
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

void contexts_free(struct contexts *self)
{
    pthread_mutex_destroy(&self->lock);
    json_object_put(self->states);
    free(self->field);
    free(self);
}

char *contexts_field(struct contexts *self)
{
    pthread_mutex_lock(&self->lock);
    char *field = mem_strdup(self->field ? self->field : "");
    pthread_mutex_unlock(&self->lock);
    return field;
}

/* A record can be newer than Redis's fields, and yet have been composed before their last change.
 */
void contexts_read_field(struct contexts *self, const char *field)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    bool has_text = field && base64_decode(&text, bytes_of(field), &ignored) && text.len;
    AUTO_JS json_object *object = has_text ? js_parse(buf_bytes(&text)) : NULL;
    struct stored_contexts stored = stored_contexts_read(object);
    pthread_mutex_lock(&self->lock);
    if (!field || stored.changed_ms > self->changed_ms) {
        js_replace(&self->states, js_copy(stored.states));
        self->changed_ms = stored.changed_ms;
        mem_set(&self->field, field);
    }
    pthread_mutex_unlock(&self->lock);
}

/* A context is a word, which has no @. */
char *context_name_for(const char *context, const char *user)
{
    if (!user)
        return mem_strdup(context);
    return mem_printf("%s@%s", context, text_equal(user, "0") ? "root" : user);
}

bool context_is_dropped(const json_object *state)
{
    return js_bool(state, "is_dropped");
}

static bool holds_state(const json_object *state)
{
    return js_len(state) && !context_is_dropped(state);
}

/* Takes over `state`. */
static void set_latest(struct contexts *self, const char *name, json_object *state)
{
    if (!self->states)
        self->states = json_object_new_object();
    js_remove(self->states, name);
    if (state)
        js_set(self->states, name, state);
}

json_object *contexts_get(struct session *session, const char *name)
{
    struct contexts *self = session->contexts;
    pthread_mutex_lock(&self->lock);
    json_object *state = js_copy(js_get(self->states, name));
    if (state)
        set_latest(self, name, json_object_get(js_get(self->states, name)));
    pthread_mutex_unlock(&self->lock);
    return state;
}

static void trim(struct contexts *self, struct job_run *job)
{
    size_t count = 0;
    JS_EACH (context, self->states)
        count += holds_state(context.value);
    JS_EACH (context, self->states) {
        if (!holds_state(context.value)) {
            if (js_len(self->states) > MAX_NAMES)
                js_remove(self->states, context.key);
        } else if (count > MAX_STATES || js_size(self->states) > MAX_TOTAL_BYTES) {
            job_warn(job,
                     "context \"%s\" was reset to make room: a session keeps %d contexts of "
                     "commands, with %zu KiB in all",
                     context.key, MAX_STATES, MAX_TOTAL_BYTES / (size_t)KIB);
            json_object *dropped = json_object_new_object();
            js_set_bool(dropped, "is_dropped", true);
            js_set(self->states, context.key, dropped);
            count--;
        }
    }
}

static void update_field(struct contexts *self)
{
    self->changed_ms = MAX(self->changed_ms + 1, clock_wall_ms());
    AUTO_JS json_object *object = stored_contexts_write(
        &(struct stored_contexts){.changed_ms = self->changed_ms, .states = self->states});
    struct buf field = {0};
    base64_encode(&field, js_text(object));
    free(self->field);
    self->field = buf_steal(&field);
}

void contexts_put(struct job_run *job, const char *name, json_object *state)
{
    ASSERT_ON_LOOP();
    struct contexts *self = job->session->contexts;
    pthread_mutex_lock(&self->lock);
    bool has_changed = !json_object_equal(state, js_get(self->states, name));
    set_latest(self, name, state);
    if (has_changed) {
        trim(self, job);
        update_field(self);
    }
    pthread_mutex_unlock(&self->lock);
    if (has_changed && !job->session->dropped)
        fields_send_contexts(job->session);
}
