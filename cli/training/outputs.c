/* Keeps a run from writing over other work. */
#include "training/outputs.h"

#include "output/output.h"
#include "paths.h"
#include "training/checkpoint.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROCESS_ID_BITS = 22, NAME_HASH_BITS = 40 };

int check_replaceable(const struct settings *settings, const char *option, const char *path) {
    struct stat status;
    if (settings->overwrite || settings->only_plans || stat(path, &status) != 0 ||
        !S_ISREG(status.st_mode) || status.st_size == 0 || is_same_file(path, settings->resume))
        return 0;
    if (is_unfinished_run(path))
        return failure("--%s %s: holds an unfinished run: go on with --resume, or replace it with "
                       "--overwrite",
                       option, path);
    return failure("--%s %s: already exists: choose another name, or replace it with --overwrite",
                   option, path);
}

/* The mark is a lock on one byte of the folder around the path, so that it ends with the process
 * and leaves no file behind. The byte's offset spells the name's hash and the process's id. */
int claim_output(const struct settings *settings, const char *option, const char *path) {
    struct path folder = without_last_slashes(path), name;
    bool is_stream =
        !is_folder(folder.text) && !is_regular_file(folder.text) && access(folder.text, F_OK) == 0;
    if (settings->only_plans || is_stream)
        return 0;
    if (!realpath(folder.text, name.text))
        name = folder;
    folder = name;
    const char *last = basename(name.text);
    uint64_t hash = neap_fingerprint(0, last, strlen(last)) >> (64 - NAME_HASH_BITS);
    off_t first = (off_t)(hash << PROCESS_ID_BITS);
    struct flock own = {.l_type = F_RDLCK, .l_start = first + getpid(), .l_len = 1};
    struct flock other = {.l_type = F_WRLCK, .l_start = first, .l_len = 1 << PROCESS_ID_BITS};
    int descriptor = open(dirname(folder.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0 || fcntl(descriptor, F_OFD_SETLK, &own) != 0 ||
        fcntl(descriptor, F_OFD_GETLK, &other) != 0 || other.l_type == F_UNLCK)
        return 0;
    return failure("--%s %s: another run, process %d, is going to save there", option, path,
                   (int)(other.l_start - first));
}

bool saves_over_link_to_init(const struct settings *settings) {
    return !settings->resume && is_link(settings->save) &&
           is_same_file(settings->save, settings->init);
}

int check_save_file(neap_ctx *ctx, const struct settings *settings) {
    if (!saves_over_link_to_init(settings) && neap_check_save_path(ctx, settings->save) != NEAP_OK)
        return failure("--save %s", neap_message(ctx));
    int status = claim_output(settings, "save", settings->save);
    return status != 0 ? status : check_replaceable(settings, "save", settings->save);
}
