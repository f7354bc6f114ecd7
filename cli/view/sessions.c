/* Finds sessions. A search walks an index in small steps, between which Redis serves the fleet. */
#include <ctype.h>
#include <string.h>

#include "cli/view/view.h"
#include "lib/util/clock.h"
#include "lib/util/text.h"

#define STEP 1000

/* No other field may be shown: the record also has the secret of the session's guest. */
#define SHOWN                                                                                      \
    "state", "worker", "profile", "job", "queued", "checkpoint_at", "mount_signature",             \
        "staged_signature"

struct hunt {
    struct reader *reader;
    char *pattern;
    size_t limit;
    int64_t until_ms;
    json_object *found; /* pairs of a key and its last use; after `trim`, the latest first */
    int64_t least_ms;   /* what is older cannot be among the latest */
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

static int compare_uses(const void *a, const void *b)
{
    const json_object *first = *(json_object *const *)a;
    const json_object *second = *(json_object *const *)b;
    int64_t later_ms = number_at(second, 1) - number_at(first, 1);
    return later_ms ? later_ms > 0 ? 1 : -1 : strcmp(js_str_at(second, 0), js_str_at(first, 0));
}

static void trim(struct hunt *hunt)
{
    json_object_array_sort(hunt->found, compare_uses);
    if (js_len(hunt->found) <= hunt->limit)
        return;
    json_object_array_del_idx(hunt->found, hunt->limit, js_len(hunt->found) - hunt->limit);
    hunt->least_ms = number_at(js_at(hunt->found, hunt->limit - 1), 1);
}

static void note(struct hunt *hunt, json_object *key, int64_t used_ms)
{
    hunt->total++;
    if (used_ms < hunt->least_ms)
        return;
    json_object *pair = json_object_new_array();
    json_object_array_add(pair, json_object_get(key));
    json_object_array_add(pair, json_object_new_int64(used_ms));
    json_object_array_add(hunt->found, pair);
}

static void note_scored(struct hunt *hunt, const json_object *page)
{
    for (size_t i = 0; i + 1 < js_len(page); i += 2)
        note(hunt, js_at(page, i), number_at(page, i + 1));
}

/* Every `stride`th item of the page is a session whose last use must be looked up. */
static bool note_unscored(struct hunt *hunt, const json_object *page, size_t stride,
                          struct error *err)
{
    for (size_t i = 0; i < js_len(page); i += stride)
        reader_add(hunt->reader, "ZSCORE", "sessions", "", WORDS(js_str_at(page, i)));
    AUTO_JS json_object *uses = reader_run(hunt->reader, err);
    for (size_t i = 0; i < js_len(uses); i++)
        note(hunt, js_at(page, i * stride), number_at(uses, i));
    return uses;
}

static bool scan(struct hunt *hunt, const char *verb, const char *key, const char *id,
                 struct error *err)
{
    AUTO_FREE char *cursor = mem_strdup("0");
    AUTO_FREE char *step = mem_printf("%d", STEP);
    do {
        if ((hunt->is_partial = clock_ms() > hunt->until_ms))
            return true;
        reader_add(hunt->reader, verb, key, id,
                   WORDS(cursor, "MATCH", hunt->pattern, "COUNT", step));
        AUTO_JS json_object *replies = reader_run(hunt->reader, err);
        if (!replies)
            return false;
        json_object *page = js_at(js_at(replies, 0), 1);
        if (text_equal(key, "sessions"))
            note_scored(hunt, page);
        else if (!note_unscored(hunt, page, text_equal(verb, "ZSCAN") ? 2 : 1, err))
            return false;
        trim(hunt);
        mem_set(&cursor, js_str_at(js_at(replies, 0), 0));
    } while (!text_equal(cursor, "0"));
    return true;
}

static bool scan_lines(struct hunt *hunt, const char *index, const char *key, struct error *err)
{
    reader_add(hunt->reader, "SMEMBERS", index, "", NULL);
    AUTO_JS json_object *replies = reader_run(hunt->reader, err);
    for (size_t i = 0; i < js_len(js_at(replies, 0)); i++)
        if (!scan(hunt, "ZSCAN", key, js_str_at(js_at(replies, 0), i), err))
            return false;
    return replies;
}

/* A text that many sessions have is in enough of the latest, which spares the walk. */
static bool find_in_all(struct hunt *hunt, const char *text, struct error *err)
{
    AUTO_FREE char *last = mem_printf("%zu", (*text ? STEP : hunt->limit) - 1);
    reader_add(hunt->reader, "ZRANGE", "sessions", "", WORDS("0", last, "REV", "WITHSCORES"));
    reader_add(hunt->reader, "ZCARD", "sessions", "", NULL);
    AUTO_JS json_object *replies = reader_run(hunt->reader, err);
    if (!replies)
        return false;
    json_object *page = js_at(replies, 0);
    for (size_t i = 0; i + 1 < js_len(page); i += 2)
        if (strcasestr(js_str_at(page, i), text))
            note(hunt, js_at(page, i), number_at(page, i + 1));
    if (!*text)
        hunt->total = number_at(replies, 1);
    hunt->is_partial = *text && number_at(replies, 1) > STEP;
    if (!hunt->is_partial || js_len(hunt->found) > hunt->limit) {
        trim(hunt);
        return true;
    }
    json_object_array_del_idx(hunt->found, 0, js_len(hunt->found));
    hunt->total = 0;
    return scan(hunt, "ZSCAN", "sessions", "", err);
}

static bool find(struct hunt *hunt, const struct search *search, struct error *err)
{
    if (text_equal(search->among, "waiting"))
        return scan_lines(hunt, "wanted", "unplaced:", err);
    if (text_equal(search->among, "orphaned"))
        return scan_lines(hunt, "bereft", "orphans:", err);
    if (text_starts(search->among, "worker:"))
        return scan(hunt, "SSCAN", "owned:", strchr(search->among, ':') + 1, err);
    return find_in_all(hunt, search->text, err);
}

/* The active skills, each with whether the sandbox holds that version. */
static void add_skills(json_object *row, const char *active_text, const char *staged_text)
{
    AUTO_JS json_object *active = js_parse(bytes_of(active_text));
    AUTO_JS json_object *staged = js_parse(bytes_of(staged_text));
    AUTO_JS json_object *names = js_sorted_keys(active);
    json_object *skills = js_array(row, "skills");
    for (size_t i = 0; i < js_len(names); i++) {
        const char *name = js_str_at(names, i);
        const char *digest = js_str(js_get(active, name), "digest");
        json_object *skill = js_push_object(skills);
        js_set_str(skill, "name", name);
        js_set_str(skill, "digest", digest);
        js_set_bool(skill, "staged", text_equal(digest, js_str(js_get(staged, name), "digest")));
    }
}

static void fill_row(json_object *row, const json_object *pair, const json_object *values)
{
    static const char *const shown[] = {SHOWN};
    js_set(row, "key", json_object_get(js_at(pair, 0)));
    js_set_int(row, "used_ms", number_at(pair, 1));
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        js_set_str(row, shown[i], js_str_at(values, i));
    add_skills(row, js_str_at(values, COUNT_OF(shown)), js_str_at(values, COUNT_OF(shown) + 1));
}

json_object *view_sessions(struct reader *reader, const struct search *search, struct error *err)
{
    AUTO_FREE char *pattern = pattern_of(search->text);
    AUTO_JS json_object *found = json_object_new_array();
    struct hunt hunt = {reader, pattern, search->limit, clock_ms() + VIEW_SEARCH_MS, found};
    if (!find(&hunt, search, err))
        return NULL;
    for (size_t i = 0; i < js_len(found); i++)
        reader_add(reader, "HMGET", "session:", js_str_at(js_at(found, i), 0),
                   WORDS(SHOWN, "skills", "staged"));
    AUTO_JS json_object *records = reader_run(reader, err);
    if (!records)
        return NULL;

    json_object *view = json_object_new_object();
    json_object *rows = js_array(view, "sessions");
    for (size_t i = 0; i < js_len(records); i++)
        fill_row(js_push_object(rows), js_at(found, i), js_at(records, i));
    js_set_int(view, "total", hunt.total);
    js_set_bool(view, "partial", hunt.is_partial);
    return view;
}
