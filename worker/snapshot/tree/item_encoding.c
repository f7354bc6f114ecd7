/* The stored form of an item: its kind, flags, and the fields that those call for. */
#include <string.h>

#include "worker/snapshot/tree/item.h"
#include "worker/snapshot/tree/piece.h"

enum {
    BODY_INLINE = 1,
    BODY_CHUNK = 2,
    BODY_NODE = 3,
    BODY_MASK = 3,
    HAS_XATTRS = 4,
    HAS_LINK_ID = 8,
    IS_ALIAS = 16,
    HAS_OWNER = 32,
    IS_IN_IMAGE = 64,
    HAS_IMAGE_ACCESS = 128,
    KNOWN_FLAGS = 255,
};

#define FORM(body) (1U << (body))

/* The forms that the body of each kind may have. */
static const unsigned bodies_of_kind[ITEM_WHITEOUT + 1] = {
    [ITEM_ROOT] = FORM(0) | FORM(BODY_NODE),
    [ITEM_BRANCH] = FORM(BODY_NODE),
    [ITEM_DIRECTORY] = FORM(0) | FORM(BODY_NODE),
    [ITEM_FILE] = FORM(0) | FORM(BODY_CHUNK) | FORM(BODY_NODE),
    [ITEM_SYMLINK] = FORM(BODY_INLINE) | FORM(BODY_CHUNK),
    [ITEM_FIFO] = FORM(0),
    [ITEM_PAGE] = FORM(BODY_NODE),
    [ITEM_CHUNK] = FORM(BODY_CHUNK),
    [ITEM_HOLE] = FORM(0),
    [ITEM_WHITEOUT] = FORM(0),
};

static bool has_name(enum item_kind kind)
{
    return kind <= ITEM_FIFO || kind == ITEM_WHITEOUT;
}

static bool has_size(enum item_kind kind)
{
    return kind == ITEM_FILE || kind == ITEM_SYMLINK || (kind >= ITEM_PAGE && kind <= ITEM_HOLE);
}

void piece_ref_encode(struct buf *out, const struct piece_ref *ref)
{
    encode_fixed(out, ref->pack.log, 8);
    encode_varint(out, ref->pack.seq);
    encode_varint(out, ref->pack.part);
    encode_varint(out, ref->level);
    encode_varint(out, ref->offset);
    encode_varint(out, ref->length);
    buf_add(out, ref->digest, DIGEST_BYTES);
}

void piece_ref_decode(struct decoder *decoder, struct piece_ref *ref)
{
    ref->pack.log = decode_fixed(decoder, 8);
    ref->pack.seq = (uint32_t)decode_varint(decoder, UINT32_MAX);
    ref->pack.part = (uint32_t)decode_varint(decoder, UINT32_MAX);
    ref->level = (uint8_t)decode_varint(decoder, COMPACTION_LEVELS);
    ref->offset = (uint32_t)decode_varint(decoder, UINT32_MAX);
    ref->length = (uint32_t)decode_varint(decoder, MAX_PIECE_BYTES + 1);
    decode_copy(decoder, ref->digest, DIGEST_BYTES);
    decoder->is_malformed |= !ref->length;
}

static void encode_attributes(struct buf *out, const struct item *item)
{
    encode_varint(out, item->mode);
    encode_varint(out, (uint64_t)item->mtime);
    encode_varint(out, item->mtime_ns);
    if (item->link_id)
        encode_fixed(out, item->link_id, 8);
    if (item->owner.is_set) {
        encode_varint(out, item->owner.user);
        encode_varint(out, item->owner.group);
    }
    if (!item->xattrs.size)
        return;
    encode_varint(out, (uint64_t)item->xattrs.size);
    if (item->xattrs.data)
        buf_add(out, item->xattrs.data, (size_t)item->xattrs.size);
    else
        piece_ref_encode(out, &item->xattrs.ref);
}

static void decode_attributes(struct decoder *decoder, struct item *item, uint64_t flags)
{
    item->mode = (uint32_t)decode_varint(decoder, 07777);
    item->mtime = (int64_t)decode_varint(decoder, UINT64_MAX);
    item->mtime_ns = (uint32_t)decode_varint(decoder, 999999999);
    item->link_id = flags & HAS_LINK_ID ? decode_fixed(decoder, 8) : 0;
    item->is_alias = flags & IS_ALIAS;
    item->is_in_image = flags & IS_IN_IMAGE;
    item->has_image_access = flags & HAS_IMAGE_ACCESS;
    item->owner.is_set = flags & HAS_OWNER;
    if (item->owner.is_set) {
        item->owner.user = (uint32_t)decode_varint(decoder, UINT32_MAX);
        item->owner.group = (uint32_t)decode_varint(decoder, UINT32_MAX);
    }
    item->xattrs.size = flags & HAS_XATTRS ? (int64_t)decode_varint(decoder, MAX_XATTR_BYTES) : 0;
    if (item->xattrs.size > MAX_INLINE_BYTES)
        piece_ref_decode(decoder, &item->xattrs.ref);
    else if (item->xattrs.size)
        item->xattrs.data = decode_bytes(decoder, (size_t)item->xattrs.size);
}

static void encode_node(struct buf *out, const struct item *item)
{
    const struct totals *below = &item->below;
    const int64_t numbers[] = {item->height,      below->entries,      below->bytes,
                               below->disk_bytes, below->stored_bytes, below->linked,
                               below->path_bytes};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        encode_varint(out, (uint64_t)numbers[i]);
    if (item->kind == ITEM_FILE)
        buf_add(out, item->content, DIGEST_BYTES);
}

static void decode_node(struct decoder *decoder, struct item *item)
{
    struct totals *below = &item->below;
    int64_t *numbers[] = {&below->entries, &below->bytes, &below->disk_bytes, &below->stored_bytes,
                          &below->linked};
    item->has_node = true;
    item->height = (uint8_t)decode_varint(decoder, MAX_NODE_HEIGHT);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        *numbers[i] = (int64_t)decode_varint(decoder, MAX_TOTAL);
    below->path_bytes = (int64_t)decode_varint(decoder, MAX_CHANGE_PATH);
    if (item->kind == ITEM_FILE)
        decode_copy(decoder, item->content, DIGEST_BYTES);
}

void item_encode(struct buf *out, const struct item *item)
{
    const struct value *body = &item->body;
    unsigned form = item->has_node     ? BODY_NODE
                    : body->ref.length ? BODY_CHUNK
                    : body->data       ? BODY_INLINE
                                       : 0;
    encode_varint(out, item->kind);
    encode_varint(out, form | (item->xattrs.size ? HAS_XATTRS : 0) |
                           (item->link_id ? HAS_LINK_ID : 0) | (item->is_alias ? IS_ALIAS : 0) |
                           (item->owner.is_set ? HAS_OWNER : 0) |
                           (item->is_in_image ? IS_IN_IMAGE : 0) |
                           (item->has_image_access ? HAS_IMAGE_ACCESS : 0));
    if (has_name(item->kind))
        buf_add(out, item->name, strlen(item->name) + 1);
    if (item_is_entry(item))
        encode_attributes(out, item);
    if (has_size(item->kind))
        encode_varint(out, (uint64_t)body->size);
    if (form == BODY_INLINE)
        buf_add(out, body->data, (size_t)body->size);
    if (form >= BODY_CHUNK)
        piece_ref_encode(out, &body->ref);
    if (form == BODY_NODE)
        encode_node(out, item);
}

static bool is_valid_name(const char *name)
{
    size_t len = strcspn(name, "/");
    return !name[len] && len <= MAX_NAME_BYTES && (len > 2 || strspn(name, ".") < len);
}

void item_decode(struct decoder *decoder, struct item *item)
{
    item->kind = (enum item_kind)decode_varint(decoder, ITEM_WHITEOUT);
    uint64_t flags = decode_varint(decoder, KNOWN_FLAGS);
    uint64_t form = flags & BODY_MASK;
    item->name = has_name(item->kind) ? decode_text(decoder) : "";
    if (item_is_entry(item))
        decode_attributes(decoder, item, flags);
    uint64_t max_size = form == BODY_INLINE          ? MAX_INLINE_BYTES
                        : item->kind == ITEM_SYMLINK ? MAX_TARGET_BYTES
                        : form == BODY_CHUNK         ? MAX_CHUNK_BYTES
                                                     : INT64_MAX;
    if (has_size(item->kind))
        item->body.size = (int64_t)decode_varint(decoder, max_size);
    if (form == BODY_INLINE)
        item->body.data = decode_bytes(decoder, (size_t)item->body.size);
    if (form >= BODY_CHUNK)
        piece_ref_decode(decoder, &item->body.ref);
    if (form == BODY_NODE)
        decode_node(decoder, item);

    bool may_be_empty = !has_size(item->kind) || (item->kind == ITEM_FILE && !form);
    if (!(bodies_of_kind[item->kind] & FORM(form)) || (!item->body.size && !may_be_empty) ||
        (has_name(item->kind) && !is_valid_name(item->name)))
        decoder->is_malformed = true;
}
