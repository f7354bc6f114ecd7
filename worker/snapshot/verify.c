#include "worker/snapshot/verify.h"

#include <stdio.h>
#include <string.h>

#include "lib/store/blob.h"
#include "lib/util/text.h"
#include "worker/snapshot/history.h"
#include "worker/snapshot/names.h"

/* A session, a name, or a snapshot that was asked for. */
struct subject {
    struct verify *verify;
    struct repo repo;
    const char *session;
    const char *name;
    struct error *err; /* for callbacks that cannot fail */
    bool has_failed;
};

static void report(const struct subject *subject, const char *id, json_object *problems)
{
    struct verify_finding finding = {.tenant = subject->repo.tenant,
                                     .session = subject->session,
                                     .snapshot = id,
                                     .name = subject->name,
                                     .problems = problems};
    subject->verify->findings++;
    subject->verify->report(subject->verify->arg, &finding);
}

/* Returns true. */
static bool report_error(const struct subject *subject, const char *id, const struct error *cause)
{
    AUTO_JS json_object *problems = json_object_new_array();
    js_push_str(problems, cause->message);
    report(subject, id, problems);
    return true;
}

static bool check_tree(const struct subject *subject, const struct snapshot *snapshot,
                       struct error *err)
{
    struct verify *verify = subject->verify;
    AUTO_JS json_object *problems = json_object_new_array();
    verify->snapshots++;
    if (!tree_verifier_check(&verify->trees, &subject->repo, &snapshot->tree, problems, err))
        return false;
    if (!js_len(problems))
        return true;

    /* What can still be restored now could not have been collected while it was read. */
    struct snapshot_id id = snapshot_id_of(snapshot->entry);
    AUTO_SNAPSHOT struct snapshot now = {0};
    if (!snapshot_resolve(&now, &subject->repo, subject->name ? subject->name : id.text, err))
        return err->code == ERROR_NOT_FOUND || err->code == ERROR_DAMAGED;
    if (text_equal(snapshot_id_of(now.entry).text, id.text))
        report(subject, id.text, problems);
    return true;
}

static bool check_history_entry(void *arg, const struct snapshot *snapshot)
{
    struct subject *subject = arg;
    subject->has_failed = subject->has_failed || !check_tree(subject, snapshot, subject->err);
    return !subject->has_failed;
}

static void check_gap(void *arg, struct pack_id entry, const struct error *cause)
{
    struct subject *subject = arg;
    if (subject->has_failed)
        return;
    if (history_check_session(&subject->repo, subject->session, entry, subject->err))
        report_error(subject, snapshot_id_of(entry).text, cause);
    else
        subject->has_failed = subject->err->code != ERROR_NOT_FOUND;
}

static bool check_history(struct subject *subject, const struct session_record *record,
                          struct error *err)
{
    struct error failure = {0};
    subject->err = &failure;
    struct history_walk walk = {.visit = check_history_entry, .on_gap = check_gap, .arg = subject};
    AUTO_SNAPSHOT struct snapshot last = {0};
    bool is_done = history_load_last(&last, &subject->repo, record, check_gap, subject, err) &&
                   history_walk(&subject->repo, &last, walk, err);
    subject->err = NULL;
    if (subject->has_failed)
        *err = failure;
    if (is_done && !subject->has_failed)
        return true;
    return err->code == ERROR_DAMAGED && report_error(subject, NULL, err); /* the horizon */
}

static bool count_bytes(void *arg, struct bytes data, struct error *err)
{
    struct verify *verify = arg;
    verify->trees.bytes += (int64_t)data.len;
    return !verify->repo.on_progress || verify->repo.on_progress(verify->repo.arg, err);
}

static bool read_checkpoint(const struct subject *subject, const char *key, const char *digest,
                            struct error *err)
{
    AUTO_BLOB struct blob_reader reader = {.object = store_get(subject->repo.store, key, err)};
    snprintf(reader.id.text, sizeof reader.id.text, "%s", digest ? digest : "");
    return reader.object && blob_copy(&reader, (struct sink){count_bytes, subject->verify}, err);
}

static bool check_checkpoint(const struct subject *subject, const char *session_key,
                             const json_object *description, struct error *err)
{
    struct checkpoint checkpoint = checkpoint_read(description);
    AUTO_FREE char *key = record_checkpoint_key(session_key, description);
    subject->verify->snapshots++;
    if (read_checkpoint(subject, key, checkpoint.digest, err))
        return true;
    if (err->code != ERROR_NOT_FOUND && err->code != ERROR_DAMAGED)
        return false;
    struct error cause;
    error_set(&cause, ERROR_DAMAGED, "%s is %s", key,
              err->code == ERROR_DAMAGED ? "damaged" : "missing");

    AUTO_JS json_object *record = history_read_record(&subject->repo, subject->session, err);
    if (!record)
        return false;
    if (text_equal(checkpoint_read(session_record_read(record).checkpoint).token, checkpoint.token))
        report_error(subject, NULL, &cause);
    return true;
}

static bool check_session(struct subject *subject, const char *key, struct error *err)
{
    struct store_version version;
    AUTO_JS json_object *object = record_read(subject->repo.store, key, &version, err);
    if (!*version.text) /* the store has failed, or the record has gone */
        return object;
    subject->verify->sessions++;
    if (!object)
        return report_error(subject, NULL, err);
    struct session_record record = session_record_read(object);
    AUTO_FREE char *session_key =
        mem_printf("%s:%s", subject->repo.tenant, record.session ? record.session : "");
    AUTO_FREE char *own_key = record_key(session_key);
    if (!text_equal(key, own_key)) {
        error_set(err, ERROR_DAMAGED, "%s is damaged: it names another session", key);
        return report_error(subject, NULL, err);
    }
    struct subject session = *subject;
    session.session = record.session;
    return check_history(&session, &record, err) &&
           (!record.checkpoint || check_checkpoint(&session, session_key, record.checkpoint, err));
}

static bool check_name(const struct subject *subject, struct error *err)
{
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    if (name_load(&snapshot, &subject->repo, subject->name, err))
        return check_tree(subject, &snapshot, err);
    return err->code == ERROR_NOT_FOUND ||
           (err->code == ERROR_DAMAGED && report_error(subject, NULL, err));
}

static bool check_object(void *arg, const struct store_item *item, struct error *err)
{
    struct verify *verify = arg;
    AUTO_FREE char *tenant = mem_strndup(item->key, strcspn(item->key, "/"));
    AUTO_FREE char *name = name_of_key(item->key);
    struct subject subject = {.verify = verify, .repo = verify->repo, .name = name};
    subject.repo.tenant = tenant;
    if (!text_is_word(tenant))
        return true;
    if (name)
        return check_name(&subject, err);
    return !record_is_key(item->key) || check_session(&subject, item->key, err);
}

static bool check_directory(struct verify *verify, const char *directory, struct error *err)
{
    AUTO_FREE char *prefix = mem_printf("%s/%s", verify->repo.tenant, directory);
    return store_list(verify->repo.store, prefix, check_object, verify, err);
}

bool verify_store(struct verify *verify, struct error *err)
{
    if (!verify->repo.tenant)
        return store_list(verify->repo.store, "", check_object, verify, err);
    return check_directory(verify, BLOB_DIR_SESSIONS, err) &&
           check_directory(verify, BLOB_DIR_SNAPSHOTS, err);
}

bool verify_snapshot(struct verify *verify, const char *id_or_name, struct error *err)
{
    bool is_id = text_starts(id_or_name, SNAPSHOT_ID_PREFIX);
    struct subject subject = {
        .verify = verify, .repo = verify->repo, .name = is_id ? NULL : id_or_name};
    AUTO_SNAPSHOT struct snapshot snapshot = {0};
    if (!snapshot_resolve(&snapshot, &verify->repo, id_or_name, err))
        return err->code == ERROR_DAMAGED && report_error(&subject, is_id ? id_or_name : NULL, err);
    subject.session = is_id ? snapshot.header.session : NULL;
    return check_tree(&subject, &snapshot, err);
}

void verify_free(struct verify *verify)
{
    tree_verifier_free(&verify->trees);
}
