/* Finds sessions. A search walks an index in small steps, between which Redis serves the fleet. */
#include <ctype.h>
#include <string.h>

#include "cli/view/view.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define STEP 1000

#define SHOWN                                                                                      \
    "state", "worker", "profile", "job", "queued", "checkpoint_at", "mount_signature",             \
        "staged_signature"

struct scan {
    struct reader *reader;
    char *pattern;
    size_t limit;
    int64_t until_ms;
    json_object *found; /* pairs of a key and its last use; after `trim`, the latest first */
    int64_t oldest_ms;  /* older sessions cannot be among the latest `limit` */
    int64_t total;
    bool is_partial;
};

static char *pattern_of(const char *text)
{
    struct buf pattern = {0};
    buf_add_char(&pattern, '*');
    for (; *text; text++)
        if (isascii(*text) && isalpha(*text))
            buf_printf(&pattern, "[%c%c]", tolower(*text), toupper(*text));
        else
            buf_printf(&pattern, "\\%c", *text);
    buf_add_char(&pattern, '*');
    return buf_steal(&pattern);
}

static int compare_last_use(const void *a, const void *b)
{
    const json_object *first = *(json_object *const *)a;
    const json_object *second = *(json_object *const *)b;
    int64_t later_ms = reply_number_at(second, 1) - reply_number_at(first, 1);
    return later_ms ? later_ms > 0 ? 1 : -1 : strcmp(js_str_at(second, 0), js_str_at(first, 0));
}

static void trim(struct scan *self)
{
    json_object_array_sort(self->found, compare_last_use);
    if (js_len(self->found) <= self->limit)
        return;
    json_object_array_del_idx(self->found, self->limit, js_len(self->found) - self->limit);
    self->oldest_ms = reply_number_at(js_at(self->found, self->limit - 1), 1);
}

static void add_match(struct scan *self, json_object *key, int64_t used_ms)
{
    self->total++;
    if (used_ms < self->oldest_ms)
        return;
    json_object *pair = json_object_new_array();
    json_object_array_add(pair, json_object_get(key));
    json_object_array_add(pair, json_object_new_int64(used_ms));
    json_object_array_add(self->found, pair);
}

/* Every `stride`th item of the page is a session whose last use must be looked up. */
static bool add_unscored(struct scan *self, const json_object *page, size_t stride,
                         struct error *err)
{
    for (size_t i = 0; i < js_len(page); i += stride)
        reader_add(self->reader, "ZSCORE", KEY_SESSIONS, "", WORDS(js_str_at(page, i)));
    AUTO_JS json_object *uses = reader_run(self->reader, err);
    for (size_t i = 0; i < js_len(uses); i++)
        add_match(self, js_at(page, i * stride), reply_number_at(uses, i));
    return uses;
}

static bool scan_index(struct scan *self, const char *verb, const char *key, const char *id,
                       struct error *err)
{
    AUTO_FREE char *cursor = mem_strdup("0");
    AUTO_FREE char *step = mem_printf("%d", STEP);
    do {
        if ((self->is_partial = clock_ms() > self->until_ms))
            return true;
        reader_add(self->reader, verb, key, id,
                   WORDS(cursor, "MATCH", self->pattern, "COUNT", step));
        AUTO_JS json_object *replies = reader_run(self->reader, err);
        if (!replies)
            return false;
        json_object *page = js_at(js_at(replies, 0), 1);
        if (text_equal(key, KEY_SESSIONS)) { /* its scores are the times of last use */
            for (size_t i = 0; i + 1 < js_len(page); i += 2)
                add_match(self, js_at(page, i), reply_number_at(page, i + 1));
        } else if (!add_unscored(self, page, text_equal(verb, "ZSCAN") ? 2 : 1, err)) {
            return false;
        }
        trim(self);
        mem_set(&cursor, js_str_at(js_at(replies, 0), 0));
    } while (!text_equal(cursor, "0"));
    return true;
}

static bool scan_queues(struct scan *self, const char *index, const char *key, struct error *err)
{
    reader_add(self->reader, "SMEMBERS", index, "", NULL);
    AUTO_JS json_object *replies = reader_run(self->reader, err);
    for (size_t i = 0; i < js_len(js_at(replies, 0)); i++)
        if (!scan_index(self, "ZSCAN", key, js_str_at(js_at(replies, 0), i), err))
            return false;
    return replies;
}

/* Tries the most recent sessions first: if enough of them match, no full scan is needed. */
static bool find_in_all(struct scan *self, const char *text, struct error *err)
{
    AUTO_FREE char *last = mem_printf("%zu", (*text ? STEP : self->limit) - 1);
    reader_add(self->reader, "ZRANGE", KEY_SESSIONS, "", WORDS("0", last, "REV", "WITHSCORES"));
    reader_add(self->reader, "ZCARD", KEY_SESSIONS, "", NULL);
    AUTO_JS json_object *replies = reader_run(self->reader, err);
    if (!replies)
        return false;
    json_object *page = js_at(replies, 0);
    for (size_t i = 0; i + 1 < js_len(page); i += 2)
        if (strcasestr(js_str_at(page, i), text))
            add_match(self, js_at(page, i), reply_number_at(page, i + 1));
    if (!*text)
        self->total = reply_number_at(replies, 1);
    self->is_partial = *text && reply_number_at(replies, 1) > STEP;
    if (!self->is_partial || js_len(self->found) > self->limit) {
        trim(self);
        return true;
    }
    json_object_array_del_idx(self->found, 0, js_len(self->found));
    self->total = 0;
    return scan_index(self, "ZSCAN", KEY_SESSIONS, "", err);
}

static bool find(struct scan *self, const struct search *search, struct error *err)
{
    if (text_equal(search->among, "waiting"))
        return scan_queues(self, KEY_WAITING_LISTS, KEY_WAITING, err);
    if (text_equal(search->among, "orphaned"))
        return scan_queues(self, KEY_ORPHAN_REACHES, KEY_ORPHANS, err);
    if (text_starts(search->among, "worker:"))
        return scan_index(self, "SSCAN", KEY_OWNED, strchr(search->among, ':') + 1, err);
    return find_in_all(self, search->text, err);
}

/* The active skills, each with whether the sandbox is known to hold that version. */
static void add_skills(json_object *row, const char *active_text)
{
    AUTO_JS json_object *active = js_parse(bytes_of(active_text));
    const char *staged_signature = js_str(row, "staged_signature");
    bool is_staged =
        staged_signature && text_equal(staged_signature, js_str(row, "mount_signature"));
    AUTO_JS json_object *names = js_sorted_keys(active);
    json_object *skills = js_array(row, "skills");
    for (size_t i = 0; i < js_len(names); i++) {
        const char *name = js_str_at(names, i);
        const char *digest = js_str(js_get(active, name), "digest");
        json_object *skill = js_push_object(skills);
        js_set_str(skill, "name", name);
        js_set_str(skill, "digest", digest);
        js_set_bool(skill, "staged", is_staged);
    }
}

static void fill_row(json_object *row, const json_object *pair, const json_object *values)
{
    static const char *const shown[] = {SHOWN};
    js_set(row, "key", json_object_get(js_at(pair, 0)));
    js_set_int(row, "used_ms", reply_number_at(pair, 1));
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        js_set_str(row, shown[i], js_str_at(values, i));
    add_skills(row, js_str_at(values, COUNT_OF(shown)));
}

json_object *view_sessions(struct reader *reader, const struct search *search, struct error *err)
{
    AUTO_FREE char *pattern = pattern_of(search->text);
    AUTO_JS json_object *found = json_object_new_array();
    struct scan self = {reader, pattern, search->limit, clock_ms() + VIEW_SEARCH_MS, found};
    if (!find(&self, search, err))
        return NULL;
    for (size_t i = 0; i < js_len(found); i++)
        reader_add(reader, "HMGET", KEY_SESSION, js_str_at(js_at(found, i), 0),
                   WORDS(SHOWN, "skills"));
    AUTO_JS json_object *hashes = reader_run(reader, err);
    if (!hashes)
        return NULL;

    json_object *view = json_object_new_object();
    json_object *rows = js_array(view, "sessions");
    for (size_t i = 0; i < js_len(hashes); i++)
        fill_row(js_push_object(rows), js_at(found, i), js_at(hashes, i));
    js_set_int(view, "total", self.total);
    js_set_bool(view, "partial", self.is_partial);
    return view;
}
