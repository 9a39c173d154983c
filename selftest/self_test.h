/* One run of the self-test, and the groups of tests in it. */
#ifndef NEAP_SELFTEST_SELF_TEST_H
#define NEAP_SELFTEST_SELF_TEST_H

#include "selftest/verdict.h"

struct self_test;

/* Opens a context with guarded memory, which must go to self_test_close whatever its error.
 * Watching makes the host wait for each kernel, so only an unwatched context can run ahead of its
 * GPU. */
enum test_context { ON_REFERENCE, ON_DEVICE_WATCHED, ON_DEVICE_UNWATCHED };
neap_ctx *self_test_open(struct self_test *run, enum test_context where, neap_dtype dtype);
void self_test_close(struct self_test *run, neap_ctx *ctx);

/* A test is any number of trials between these two. It should stop at the first that fails. One
 * that is not wanted does not begin. */
bool self_test_begin(struct self_test *run, const char *group, const char *name);
bool self_test_record(struct self_test *run, const struct verdict *verdict); /* whether it passed */
void self_test_end(struct self_test *run);

void test_ops(struct self_test *run, bool quick);
void test_optimizers(struct self_test *run);
void test_formats(struct self_test *run);
void test_faults(struct self_test *run);
void test_models(struct self_test *run);

#endif
