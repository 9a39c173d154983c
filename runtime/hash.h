/* Each of these extends a hash. */
#ifndef NEAP_RUNTIME_HASH_H
#define NEAP_RUNTIME_HASH_H

#include <stddef.h>
#include <stdint.h>

uint64_t hash_text(uint64_t hash, const char *text);
uint64_t hash_number(uint64_t hash, uint64_t number);
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t count); /* XXH64 */

#endif
