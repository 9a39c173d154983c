/* Loads a plug-in from the folder that holds libneap, or from where the environment says. */
#include "runtime/devices/plugin.h"

#include "backends/plugin_stamp.h"
#include "runtime/devices/plugin_path.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static bool find_plugin(const struct plugin_kind *kind, char path[PATH_MAX],
                        char why[DEVICE_TEXT_BYTES]) {
    const char *chosen = secure_getenv(kind->variable);
    if (chosen && *chosen) {
        if (realpath(chosen, path))
            return true;
        (void)snprintf(why, DEVICE_TEXT_BYTES, "no %s plug-in at %s, which %s names", kind->title,
                       chosen, kind->variable);
        return false;
    }
    if (plugin_locate(kind->file, path))
        return true;
    (void)snprintf(why, DEVICE_TEXT_BYTES, "no %s plug-in: %s is not beside libneap; %s",
                   kind->title, kind->file, kind->remedy);
    return false;
}

static bool is_compatible(const struct plugin_kind *kind, const struct plugin_stamp *stamp,
                          char why[DEVICE_TEXT_BYTES]) {
    const char *title = kind->title;
    if (!stamp)
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the %s plug-in's file is some other library",
                       title);
    else if (strcmp(stamp->version, NEAP_VERSION_TEXT) != 0)
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the %s plug-in is version %s, but libneap is %s",
                       title, stamp->version, NEAP_VERSION_TEXT);
    else if (stamp->interface_bytes != kind->interface_bytes)
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the %s plug-in is from another build of libneap",
                       title);
    else
        return true;
    return false;
}

const void *plugin_load(const struct plugin_kind *kind, void **plugin,
                        char why[DEVICE_TEXT_BYTES]) {
    char path[PATH_MAX];
    *plugin = NULL;
    if (!find_plugin(kind, path, why))
        return NULL;
    /* Their libraries start threads and register exit handlers, so their code has to stay. */
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        (void)snprintf(why, DEVICE_TEXT_BYTES, "the %s plug-in cannot be loaded: %s", kind->title,
                       dlerror());
        return NULL;
    }
    const void *entry = dlsym(library, kind->symbol);
    if (!is_compatible(kind, entry, why)) {
        dlclose(library);
        return NULL;
    }
    *plugin = library;
    return entry;
}

void plugin_unload(void *plugin) {
    if (plugin)
        dlclose(plugin);
}
