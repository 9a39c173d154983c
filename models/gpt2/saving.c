/* Saves GPT-2 as a Hugging Face folder. A file of one may be a link into a cache of downloads, so a
 * link is replaced and never written through. */
#include "models/gpt2/gpt2.h"

#include "io/replacement.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_same_file(const char *path, const char *other_path) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other_path, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

static void copy_file(neap_ctx *ctx, const char *to, const char *from) {
    int descriptor = open_regular_file(ctx, from, "a file", NULL);
    struct replacement file;
    if (descriptor < 0)
        return;
    if (replacement_begin(&file, ctx, to, REPLACE_LINK)) {
        char piece[BUFSIZ];
        ssize_t got = 0;
        while ((got = TEMP_FAILURE_RETRY(read(descriptor, piece, sizeof piece))) > 0 &&
               replacement_write(&file, piece, (size_t)got))
            continue;
        if (got < 0)
            fail_errno(ctx, from, "read");
        replacement_finish(&file);
    }
    close(descriptor);
}

static void write_descriptions(neap_ctx *ctx, const neap_lm *lm, const char *folder) {
    for (const char *const *name = lm->folder->companions; *name; name++) {
        const char *from = gpt2_path_in(ctx, lm->folder->path, *name);
        const char *to = gpt2_path_in(ctx, folder, *name);
        if (to && !is_same_file(from, to))
            copy_file(ctx, to, from);
    }
    /* Last, so that it vouches for the others. */
    const char *text = gpt2_config_text(ctx, lm->folder, lm->depth);
    if (text)
        neap_save_bytes(ctx, gpt2_path_in(ctx, folder, NEAP_GPT2_CONFIG), text, strlen(text));
}

static bool make_folder(neap_ctx *ctx, const char *folder) {
    enum { FOLDER_PERMISSIONS = 0777 };
    if (!folder)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a folder's path cannot be NULL");
    return mkdir(folder, FOLDER_PERMISSIONS) == 0 || errno == EEXIST ||
           fail_errno(ctx, folder, "make the folder");
}

/* A config that is there describes the weights that are there, until a save replaces both. */
neap_status neap_make_gpt2_folder(neap_lm *lm, const char *folder) {
    neap_ctx *ctx = gpt2_context(lm);
    const char *config =
        ctx && make_folder(ctx, folder) ? gpt2_path_in(ctx, folder, NEAP_GPT2_CONFIG) : NULL;
    if (config && access(config, F_OK) != 0)
        write_descriptions(ctx, lm, folder);
    return lm_status(lm);
}

neap_status neap_save_gpt2(neap_lm *lm, const char *folder) {
    neap_ctx *ctx = gpt2_context(lm);
    if (ctx && make_folder(ctx, folder)) {
        neap_merge_lora(lm->module);
        neap_save(lm->module, gpt2_path_in(ctx, folder, NEAP_GPT2_WEIGHTS), .replace_link = true);
        write_descriptions(ctx, lm, folder);
    }
    return lm_status(lm);
}
