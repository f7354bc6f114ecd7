#include "worker/snapshot/verify_tree.h"

#include <inttypes.h>
#include <stdio.h>

#include "worker/snapshot/tree/pack_reader.h"

#define MAX_PROBLEMS 8       /* of one tree */
#define MAX_REMEMBERED 20000 /* further damaged pieces are read again for each tree */

struct tree_check {
    struct tree_verifier *verifier;
    const struct repo *repo;
    struct pack_reader *chunks;
    json_object *problems;
    size_t depth;         /* the nodes that have been entered and not left */
    size_t damaged_depth; /* how many of them, from the root, have damage below them */
};

struct damage_key {
    char text[17];
};

static struct damage_key damage_key(uint64_t fingerprint)
{
    struct damage_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64, fingerprint);
    return key;
}

static void add_problem(struct tree_check *check, const char *cause)
{
    check->damaged_depth = check->depth;
    if (js_len(check->problems) < MAX_PROBLEMS && !js_contains(check->problems, cause))
        js_push_str(check->problems, cause);
}

static bool on_damage(void *arg, const struct piece_ref *ref, struct error *err)
{
    struct tree_check *check = arg;
    json_object *damaged = check->verifier->damaged;
    if (js_len(damaged) < MAX_REMEMBERED)
        js_set_str(damaged, damage_key(piece_fingerprint(check->repo->tenant, ref)).text,
                   err->message);
    add_problem(check, err->message);
    return true;
}

static enum piece_step visit(void *arg, const struct piece_ref *ref, bool is_node,
                             struct error *err)
{
    struct tree_check *check = arg;
    struct tree_verifier *verifier = check->verifier;
    uint64_t fingerprint = piece_fingerprint(check->repo->tenant, ref);
    if (piece_set_has(&verifier->whole, fingerprint))
        return PIECE_SKIP;
    const char *cause = js_str(verifier->damaged, damage_key(fingerprint).text);
    if (cause) {
        add_problem(check, cause);
        return PIECE_SKIP;
    }
    verifier->pieces++;
    verifier->bytes += ref->length;
    if (is_node) {
        check->depth++;
        return PIECE_ENTER;
    }
    AUTO_BUF struct buf chunk = {0};
    if (pack_reader_read(check->chunks, ref, PIECE_CHUNK, &chunk, err))
        piece_set_add(&verifier->whole, fingerprint);
    else if (err->code == ERROR_DAMAGED)
        on_damage(check, ref, err);
    else
        return PIECE_FAIL;
    return PIECE_SKIP;
}

static void leave(void *arg, const struct piece_ref *ref)
{
    struct tree_check *check = arg;
    if (check->damaged_depth < check->depth)
        piece_set_add(&check->verifier->whole, piece_fingerprint(check->repo->tenant, ref));
    check->depth--;
    check->damaged_depth = MIN(check->damaged_depth, check->depth);
}

bool tree_verifier_check(struct tree_verifier *verifier, const struct repo *repo,
                         const struct file_tree *tree, json_object *problems, struct error *err)
{
    if (!verifier->damaged)
        verifier->damaged = json_object_new_object();
    /* A cache finds pieces by digest, so a whole copy of one would hide a damaged one. */
    struct repo uncached = *repo;
    uncached.cache = NULL;
    AUTO_PACK_READER struct pack_reader chunks = {.repo = &uncached};
    struct tree_check check = {
        .verifier = verifier, .repo = repo, .chunks = &chunks, .problems = problems};
    struct piece_visitor visitor = {
        .visit = visit, .on_damage = on_damage, .leave = leave, .arg = &check};
    return file_tree_each_piece(&uncached, tree, visitor, err);
}

void tree_verifier_free(struct tree_verifier *verifier)
{
    piece_set_free(&verifier->whole);
    js_cleanup(&verifier->damaged);
}
