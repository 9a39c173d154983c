/* Finds a plug-in's file, starting from the one that holds this code. */
#include "runtime/devices/plugin_path.h"

#include "runtime/installation.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static const char shared_library[] = "libneap.so";

/* dladdr calls the program by argv[0], which need not be a path to it. */
static bool find_own_file(char path[PATH_MAX]) {
    const void *program_headers = (const void *)getauxval(AT_PHDR); /* NOLINT(*-int-to-ptr) */
    Dl_info own, program;
    if (!dladdr(shared_library, &own) || !dladdr(program_headers, &program))
        return false;
    return realpath(own.dli_fbase == program.dli_fbase ? "/proc/self/exe" : own.dli_fname, path);
}

static bool is_in(const char *folder, const char *file, char path[PATH_MAX]) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, file) < PATH_MAX && access(path, F_OK) == 0;
}

bool plugin_locate(const char *file, char path[PATH_MAX]) {
    char own[PATH_MAX];
    if (!find_own_file(own))
        return false;
    char *name = strrchr(own, '/');
    *name++ = '\0';
    bool is_static = strncmp(name, shared_library, strlen(shared_library)) != 0;
    return is_in(own, file, path) || (is_static && is_in(INSTALLED_LIBRARY_FOLDER, file, path));
}
