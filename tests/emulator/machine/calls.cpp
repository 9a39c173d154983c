/* What every stand-in shares: the lock, the settings, the counts and the complaints. */
#include "tests/emulator/machine/machine.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace emulator {

std::mutex one_lock;
emulator_counts counts;

const char *setting(const char *variable) {
    const char *value = getenv(variable);
    return value ? value : "";
}

bool setting_is(const char *variable, const char *value) {
    return strcmp(setting(variable), value) == 0;
}

/* The toolkit's headers add a suffix such as _v2 to some names. */
bool must_fail(const char *function) {
    const char *chosen = setting("NEAP_EMULATOR_FAIL");
    size_t length = strlen(chosen);
    return length > 0 && strncmp(function, chosen, length) == 0 &&
           (function[length] == '\0' || function[length] == '_');
}

void complain(const char *where, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "emulator: %s: %s\n", where, text);
}

} // namespace emulator

extern "C" __attribute__((visibility("default"))) emulator_counts emulator_read_counts() {
    std::lock_guard<std::mutex> held(emulator::one_lock);
    emulator_counts now = emulator::counts;
    if (!EMULATOR_COUNTS_TRAFFIC)
        now.device_bytes = -1;
    return now;
}
