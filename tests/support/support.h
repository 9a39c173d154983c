/* What the suites share: a harness around Criterion, test data, and checks that explain themselves.
 * NEAP_TEST_DEVICE names the device to test, which is "cpu" by default. */
#ifndef NEAP_TESTS_SUPPORT_H
#define NEAP_TESTS_SUPPORT_H

#include "selftest/samples.h"

#include <criterion/criterion.h>
#include <math.h>
#include <neap.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* The harness. */

/* Defines a test whose body has `ctx`, a fresh context on the test device with guarded memory. The
 * test fails if it leaves an error there or, under LeakSanitizer, if it leaks. Criterion's own Test
 * would pass, because a leak is only reported once the test is over. */
#define TEST(suite, name)                      \
    static void suite##_##name(neap_ctx *ctx); \
    Test(suite, name) {                        \
        run_test(suite##_##name);              \
    }                                          \
    static void suite##_##name(neap_ctx *ctx)
void run_test(void (*body)(neap_ctx *ctx));

/* Ends the running TEST as skipped. */
void skip_test(const char *reason);

/* OPEN(options...) opens another context on the test device, or fails the test. Close it with
 * close_context, which fails on a pending error. */
#define OPEN(...) OPEN_ON(test_device(), __VA_ARGS__)
#define OPEN_ON(name, ...) require_open(neap_open(.device = (name), __VA_ARGS__))
neap_ctx *require_open(neap_ctx *ctx);
void close_context(neap_ctx *ctx);

const char *test_device(void);
bool test_device_is_host(void);

/* The size for a heavy test: `full` on the host, and `reduced` elsewhere, under sanitizers,
 * or if NEAP_TEST_REDUCED is set. */
int heavy(int full, int reduced);

/* Zeroed memory, and formatted text, that last until the TEST ends or calls free_scratch. */
void *scratch(size_t bytes);
const char *text(const char *format, ...) __attribute__((format(printf, 1, 2)));
void free_scratch(void);

/* Test data. Arrays are scratch. A double holds an f32 exactly, so comparing them compares bits. */

struct values {
    double *at;
    int64_t count;
};

#define LIST(...) ((struct values){(double[]){__VA_ARGS__}, LENGTH(((double[]){__VA_ARGS__}))})
#define TENSOR(ctx, dtype, shape, ...) tensor_of(ctx, dtype, shape, LIST(__VA_ARGS__))
#define VECTOR(ctx, dtype, ...) vector_of(ctx, dtype, LIST(__VA_ARGS__))

struct values new_values(int64_t count);
struct values join_values(struct values first, struct values second);
neap_tensor tensor_of(neap_ctx *ctx, neap_dtype dtype, neap_shape shape, struct values values);
neap_tensor vector_of(neap_ctx *ctx, neap_dtype dtype, struct values values);

/* 0, 1, 2 and so on. */
neap_tensor counting(neap_ctx *ctx, neap_dtype dtype, neap_shape shape);

/* Reading a failed tensor fails the test. */
struct values values_of(neap_tensor x);
double value_of(neap_tensor x);

/* All parameters and state at or below the layer, or all gradients, end to end. */
struct values weights_of(const neap_layer *layer);
struct values gradients_of(const neap_layer *layer);

struct moments {
    double mean, variance, low, high;
};
struct moments moments_of(struct values values);
double largest_magnitude(struct values values);
bool same_bits(struct values first, struct values second);

/* Checks. A failure names the caller's line, and the test goes on. */

#define STRINGIFY_(number) #number
#define LINE_TEXT_(number) STRINGIFY_(number)
#define HERE __FILE__ ":" LINE_TEXT_(__LINE__)

/* Each value is within absolute + relative * |expected|. NaN matches NaN alone. */
bool expect_close(const char *where, struct values actual, struct values expected, double relative,
                  double absolute);
bool expect_same_bits(const char *where, struct values actual, struct values expected);
bool expect_shape(const char *where, neap_tensor x, neap_shape shape);

/* The context has the error once its device has caught up, and the message holds each of the
 * fragments, which end with NULL. Then recovers. */
bool expect_error(const char *where, neap_ctx *ctx, neap_status status,
                  const char *const *fragments);
void require_ok(const char *where, neap_ctx *ctx);

#define EXPECT_VALUES(x, ...) expect_close(HERE, values_of(x), LIST(__VA_ARGS__), 0, 0)
#define EXPECT_NEAR(x, tolerance, ...) \
    expect_close(HERE, values_of(x), LIST(__VA_ARGS__), 0, tolerance)
#define EXPECT_CLOSE(x, expected, tolerance) \
    expect_close(HERE, values_of(x), values_of(expected), tolerance, tolerance)
#define EXPECT_SAME_BITS(actual, expected) expect_same_bits(HERE, actual, expected)
#define EXPECT_SHAPE(x, ...) expect_shape(HERE, x, NEAP_SHAPE(__VA_ARGS__))
#define EXPECT_ERROR(ctx, status, ...) \
    expect_error(HERE, ctx, status, (const char *const[]){__VA_ARGS__, NULL})
#define REQUIRE_OK(ctx) require_ok(HERE, ctx)

/* Makes the call, which must raise NEAP_ERROR_kind in `ctx`. */
#define EXPECT_REFUSED(call, kind, ...) \
    ((void)(call), EXPECT_ERROR(ctx, NEAP_ERROR_##kind, __VA_ARGS__))

#endif
