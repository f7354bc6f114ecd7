#include "worker/session/ledger.h"

#include <string.h>

#include "lib/util/text.h"

#define BUDGET ((size_t)(8 * MIB))

struct ledger_entry {
    TAILQ_ENTRY(ledger_entry) link;
    TAILQ_ENTRY(ledger_entry) whole_link;
    char *outcome; /* or NULL */
    bool is_logged;
    char text[]; /* the other parts, each with its NUL */
};

void ledgers_init(struct ledgers *all)
{
    TAILQ_INIT(&all->whole);
}

void ledger_init(struct ledger *ledger, struct ledgers *all)
{
    ledger->all = all;
    TAILQ_INIT(&ledger->entries);
}

static void drop_outcome(struct ledgers *all, struct ledger_entry *entry)
{
    if (!entry->outcome)
        return;
    TAILQ_REMOVE(&all->whole, entry, whole_link);
    all->bytes -= strlen(entry->outcome);
    free(STEAL(entry->outcome));
}

void ledger_add(struct ledger *ledger, const char *const parts[LEDGER_PARTS])
{
    size_t size = 0;
    for (size_t i = 0; i < LEDGER_OUTCOME; i++)
        size += strlen(parts[i]) + 1;
    struct ledger_entry *entry = mem_alloc(sizeof *entry + size);
    char *at = entry->text;
    for (size_t i = 0; i < LEDGER_OUTCOME; i++)
        at = stpcpy(at, parts[i]) + 1;
    TAILQ_INSERT_TAIL(&ledger->entries, entry, link);
    ledger->count++;
    ledger->added++;
    if (!*parts[LEDGER_OUTCOME])
        return;

    struct ledgers *all = ledger->all;
    size = strlen(parts[LEDGER_OUTCOME]);
    while (all->bytes + size > BUDGET && !TAILQ_EMPTY(&all->whole))
        drop_outcome(all, TAILQ_FIRST(&all->whole));
    entry->outcome = mem_strndup(parts[LEDGER_OUTCOME], size);
    all->bytes += size;
    TAILQ_INSERT_TAIL(&all->whole, entry, whole_link);
}

void ledger_trim(struct ledger *ledger, size_t count)
{
    struct ledger_entry *entry = TAILQ_FIRST(&ledger->entries);
    for (struct ledger_entry *next; ledger->count > count; ledger->count--, entry = next) {
        next = TAILQ_NEXT(entry, link);
        TAILQ_REMOVE(&ledger->entries, entry, link);
        drop_outcome(ledger->all, entry);
        free(entry);
    }
}

static void read_row(const json_object *row, const char *parts[LEDGER_PARTS])
{
    for (size_t part = 0; part < LEDGER_PARTS; part++)
        parts[part] = js_str_at(row, part);
}

static void add_row(struct ledger *ledger, const json_object *row)
{
    const char *parts[LEDGER_PARTS];
    read_row(row, parts);
    ledger_add(ledger, parts);
}

void ledger_read(struct ledger *ledger, const json_object *json)
{
    ledger_trim(ledger, 0);
    for (size_t i = 0; i < js_len(json); i++)
        add_row(ledger, js_at(json, i));
}

json_object *ledger_row_new(const char *const parts[LEDGER_PARTS])
{
    json_object *row = json_object_new_array_ext(LEDGER_PARTS);
    for (size_t part = 0; part < LEDGER_PARTS; part++)
        js_push_str(row, parts[part]);
    return row;
}

static void read_entry(const struct ledger_entry *entry, const char *parts[LEDGER_PARTS])
{
    const char *at = entry->text;
    for (size_t part = 0; part < LEDGER_OUTCOME; part++, at += strlen(at) + 1)
        parts[part] = at;
    parts[LEDGER_OUTCOME] = entry->outcome ? entry->outcome : "";
}

static json_object *write_from(const struct ledger_entry *first, bool skips_logged, size_t room)
{
    size_t later_bytes = 0; /* of this entry's outcome and those after it */
    for (const struct ledger_entry *entry = first; entry; entry = TAILQ_NEXT(entry, link))
        if (entry->outcome && !(skips_logged && entry->is_logged))
            later_bytes += strlen(entry->outcome);

    json_object *json = json_object_new_array();
    for (const struct ledger_entry *entry = first; entry; entry = TAILQ_NEXT(entry, link)) {
        if (skips_logged && entry->is_logged)
            continue;
        const char *parts[LEDGER_PARTS];
        read_entry(entry, parts);
        size_t outcome_bytes = strlen(parts[LEDGER_OUTCOME]);
        if (later_bytes > room)
            parts[LEDGER_OUTCOME] = "";
        later_bytes -= outcome_bytes;
        json_object_array_add(json, ledger_row_new(parts));
    }
    return json;
}

json_object *ledger_write(const struct ledger *ledger, size_t room)
{
    return write_from(TAILQ_FIRST(&ledger->entries), false, room);
}

json_object *ledger_write_unlogged(const struct ledger *ledger, size_t mark)
{
    const struct ledger_entry *first = NULL;
    for (size_t i = 0; i < MIN(ledger->added - mark, ledger->count); i++)
        first = first ? TAILQ_PREV(first, ledger_entries, link)
                      : TAILQ_LAST(&ledger->entries, ledger_entries);
    return write_from(first, true, 0);
}

void ledger_set_last_logged(struct ledger *ledger)
{
    TAILQ_LAST(&ledger->entries, ledger_entries)->is_logged = true;
}

/* Adds the job to the set, and returns whether it is new. An id can be used again once its job is
 * forgotten, and then has another first record. */
static bool add_job(json_object *jobs, const char *const parts[LEDGER_PARTS])
{
    AUTO_FREE char *key = mem_printf("%s %s", parts[LEDGER_FIRST], parts[LEDGER_ID]);
    bool is_new = !js_get(jobs, key);
    js_set_bool(jobs, key, true);
    return is_new;
}

bool ledger_merge(struct ledger *ledger, const json_object *rows, bool *lacked_last)
{
    AUTO_JS json_object *jobs = json_object_new_object();
    const char *parts[LEDGER_PARTS];
    const struct ledger_entry *entry;
    TAILQ_FOREACH (entry, &ledger->entries, link) {
        read_entry(entry, parts);
        add_job(jobs, parts);
    }
    size_t count = ledger->count;
    for (size_t i = 0; i < js_len(rows); i++) {
        read_row(js_at(rows, i), parts);
        if ((*lacked_last = add_job(jobs, parts)))
            ledger_add(ledger, parts);
    }
    return ledger->count > count;
}

void ledger_rows_drop_outcomes(json_object *rows, int64_t until_ms)
{
    for (size_t i = 0; i < js_len(rows); i++)
        if (strtoll(js_str_at(js_at(rows, i), LEDGER_ENDED), NULL, 10) <= until_ms)
            json_object_array_put_idx(js_at(rows, i), LEDGER_OUTCOME, json_object_new_string(""));
}

static char *mark_as_saved(const char *text, const char *snapshot)
{
    AUTO_JS json_object *outcome = js_parse(bytes_of(text));
    if (!outcome)
        return mem_strdup("");
    js_set_bool(outcome, "saved", snapshot);
    if (snapshot)
        js_set_str(outcome, "snapshot", snapshot);
    return mem_strdup(js_text(outcome).data);
}

json_object *ledger_row_as_saved(const json_object *row, const char *snapshot)
{
    const char *parts[LEDGER_PARTS];
    read_row(row, parts);
    AUTO_FREE char *summary = mark_as_saved(parts[LEDGER_SUMMARY], snapshot);
    AUTO_FREE char *outcome = mark_as_saved(parts[LEDGER_OUTCOME], snapshot);
    parts[LEDGER_SUMMARY] = summary;
    parts[LEDGER_OUTCOME] = outcome;
    return ledger_row_new(parts);
}

json_object *outcome_summary(json_object *outcome)
{
    static const char *const kept[] = {"status",        "ok",          "exit_code", "signal",
                                       "error",         "result_blob", "saved",     "snapshot",
                                       "context_reset", NULL};
    json_object *summary = json_object_new_object();
    JS_EACH (member, outcome)
        if (text_in(member.key, kept))
            js_set(summary, member.key, json_object_get(member.value));
    js_set_bool(summary, "output_dropped", true);
    return summary;
}
