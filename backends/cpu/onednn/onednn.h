/* What every build can say of oneDNN. */
#ifndef NEAP_BACKENDS_CPU_ONEDNN_ONEDNN_H
#define NEAP_BACKENDS_CPU_ONEDNN_ONEDNN_H

#include <stddef.h>

#define LACKS_ONEDNN "oneDNN: this build lacks it"

/* "oneDNN 2.6.3", or that it was left out. */
void onednn_describe(char *text, size_t bytes);

#endif
