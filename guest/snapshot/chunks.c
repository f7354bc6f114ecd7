/* The EVP interface would link all of libcrypto into the guest. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "guest/snapshot/chunks.h"

#include <openssl/sha.h>
#include <string.h>

#include "guest/snapshot/slab.h"

#define WINDOW_BYTES 64 /* that the gear hash depends on */
#define CUT_BITS 15

static size_t size_for(size_t count)
{
    return sizeof(struct chunks) + count * sizeof(struct chunk);
}

struct chunks *chunks_new(size_t count)
{
    struct chunks *chunks = slab_alloc(size_for(count));
    chunks->references = 1;
    chunks->count = count;
    return chunks;
}

struct chunks *chunks_of_restored(const struct restore_chunk *restored, size_t count)
{
    struct chunks *chunks = chunks_new(MIN(count, MAX_LISTED_CHUNKS));
    for (size_t i = 0; i < chunks->count; i++) {
        memcpy(chunks->items[i].digest, restored[i].digest, DIGEST_BYTES);
        chunks->items[i].length = (size_t)restored[i].length;
    }
    return chunks;
}

struct chunks *chunks_retain(struct chunks *chunks)
{
    if (chunks)
        chunks->references++;
    return chunks;
}

void chunks_release(struct chunks *chunks)
{
    if (chunks && --chunks->references == 0)
        slab_free(chunks, size_for(chunks->count));
}

/* SplitMix64. Every guest must have the same table, to find the cuts that an earlier one made. */
static const uint64_t *gear_table(void)
{
    static uint64_t table[256];
    for (uint64_t i = table[0] ? COUNT_OF(table) : 0; i < COUNT_OF(table); i++) {
        uint64_t value = (i + 1) * 0x9e3779b97f4a7c15;
        value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
        value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
        table[i] = value ^ (value >> 31);
    }
    return table;
}

size_t chunk_cut(struct bytes data)
{
    const uint64_t *gear = gear_table();
    size_t end = MIN(data.len, MAX_CUT_BYTES);
    uint64_t hash = 0;
    for (size_t i = MIN_CUT_BYTES - WINDOW_BYTES; i < end; i++) {
        hash = (hash << 1) + gear[(unsigned char)data.data[i]];
        if (hash >> (64 - CUT_BITS) == 0 && i >= MIN_CUT_BYTES)
            return i + 1;
    }
    return end;
}

void chunk_digest(struct bytes data, unsigned char digest[DIGEST_BYTES])
{
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, data.data, data.len);
    SHA256_Final(digest, &context);
}
