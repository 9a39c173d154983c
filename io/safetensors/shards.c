/* Opens the files that an index such as model.safetensors.index.json lists, as one. */
#include "io/safetensors/reader.h"

#include "io/json.h"
#include "runtime/context.h"

#include <stdlib.h>

/* Each keeps a descriptor. */
enum { MOST_SHARDS = 512, MOST_INDEX_BYTES = 32 << 20 };

static void add_shard(struct reader *reader, const char *name) {
    struct header *header = &reader->header;
    if (!*name || strchr(name, '/') || strstr(name, ".json")) {
        FAIL_FILE(header, "lists '%.80s', which is not a safetensors file beside it", name);
        return;
    }
    struct reader *shard = &reader->shards[reader->shard_count++];
    struct file_path path = path_within(folder_of(header->path).text, name);
    (reader->skips_checksum ? reader_open_header : reader_open)(shard, header->ctx, path.text);
    for (int64_t i = 0; i < shard->header.entry_count && is_healthy(header->ctx); i++)
        header_add_entry(header, shard->header.entries[i].name, shard->header.entries[i]);
    header_free(&shard->header);
    shard->header.path = NULL;
    free(shard->piece);
    shard->piece = NULL;
}

bool read_shards(struct reader *reader) {
    neap_ctx *ctx = reader->header.ctx;
    struct document index = {ctx, reader->header.path, NULL};
    json_t *files = json_object(), *file;
    const char *name;
    if (document_read(&index, MOST_INDEX_BYTES) &&
        json_object_size(member_of(index.json, "weight_map")) == 0)
        FAIL_FILE(&index, "has no weight_map");
    json_object_foreach(member_of(index.json, "weight_map"), name, file) {
        json_put(ctx, files, json_as_string(file).at, json_null());
    }
    if (json_object_size(files) > MOST_SHARDS)
        FAIL_FILE(&index, "lists %zu files, and the limit is %d", json_object_size(files),
                  MOST_SHARDS);
    if (is_healthy(ctx))
        reader->shards = host_allocate(ctx, json_object_size(files), sizeof *reader->shards);
    json_object_foreach(files, name, file) {
        if (is_healthy(ctx))
            add_shard(reader, name);
    }
    json_decref(files);
    json_decref(index.json);
    return is_healthy(ctx) && reader_sort(reader);
}
