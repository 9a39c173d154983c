/* The self-test behind `neap check`: does this device, with this driver and these libraries,
 * compute the right numbers? It compares every kernel with the reference device's, and then trains
 * tiny models under each policy and compares the bits. */
#ifndef NEAP_DEVICE_CHECK_H
#define NEAP_DEVICE_CHECK_H

#include "context.h"

NEAP_BEGIN_DECLARATIONS

/* Its texts are valid during the call that is given it. Fields may be added at the end. */
typedef struct neap_device_test {
    const char *group; /* "op", "optimizer", "fault", "model" or "coverage" */
    const char *name;
    const char *failure; /* what went wrong, or NULL if it passed */
    const char *kernels; /* those that ran in the part that failed, such as "map, reduce"; or "" */
    int trials;          /* combinations of shape, layout, dtype and precision */
} neap_device_test;

/* As in neap_profile_row. A kernel has one of these for each way in which it ran. */
typedef struct neap_kernel_use {
    const char *kernel, *library, *passed_over;
    int64_t calls;
} neap_kernel_use;

/* The context owns it. Fields may be added at the end. */
typedef struct neap_device_report {
    int passed, failed;   /* tests */
    const char *suspects; /* the kernels that best explain the failures; or "" */
    const char *software; /* the versions of the device's libraries, or "" */
    const neap_kernel_use *uses;
    int use_count;
} neap_device_report;

typedef struct neap_check_device_options {
    size_t size;
    void *user;
    /* Both may be NULL. The first is called as a test starts, with NULL for the kernel, and around
     * each kernel that it watches, so that a crash can be placed. Its texts are constants. */
    void (*on_progress)(const char *test, const char *kernel, void *user);
    void (*on_result)(const neap_device_test *test, void *user);
    const char *only; /* runs the tests whose names match this, as by fnmatch; NULL for all */
    bool quick;       /* runs each op on one input only, as for a sanitizer */
} neap_check_device_options;
#define NEAP_CHECK_DEVICE_OPTIONS(...) NEAP_OPTIONS_(neap_check_device_options, __VA_ARGS__)
NEAP_API void neap_check_device_defaults(neap_check_device_options *options, size_t size);

/* neap_check_device(ctx, options...) tests the context's device, with its threads, in contexts of
 * its own that its budget does not count. A failed test is no error. NULL if the tests could not
 * run. */
#define neap_check_device(...) \
    NEAP_CALL1_(neap_check_device_with, NEAP_CHECK_DEVICE_OPTIONS, __VA_ARGS__, )
NEAP_API const neap_device_report *neap_check_device_with(neap_ctx *ctx,
                                                          const neap_check_device_options *options);

NEAP_END_DECLARATIONS
#endif
