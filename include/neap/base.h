/* What every other header needs: statuses, sizes, and the macros behind named options.
 *
 * Options. A call such as neap_linear(net, "in", 784, 64, .bias = false) is a macro. It fills an
 * options struct with defaults, applies the fields that you name, and passes it to the plain
 * function neap_linear_with. From C++ or an FFI, call neap_linear_defaults(&options, sizeof
 * options), change fields, and call neap_linear_with yourself; NULL there means all defaults.
 * Every options struct leads with its size, so a program keeps working when fields are added.
 * As with any macro, an argument such as (int[]){1, 2} needs parentheses around its commas. */
#ifndef NEAP_BASE_H
#define NEAP_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The headers' version. A library of the same major version, and no older, can stand in. */
#define NEAP_VERSION_MAJOR 1
#define NEAP_VERSION_MINOR 1
#define NEAP_VERSION_PATCH 0
#define NEAP_VERSION_TEXT "1.1.0"

#define NEAP_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define NEAP_BEGIN_DECLARATIONS extern "C" {
#define NEAP_END_DECLARATIONS }
#else
#define NEAP_BEGIN_DECLARATIONS
#define NEAP_END_DECLARATIONS
#endif

NEAP_BEGIN_DECLARATIONS

/* Sets of dtypes, inputs and the like: NEAP_BIT(NEAP_F32) | NEAP_BIT(NEAP_I64), say. */
#define NEAP_BIT(member) (UINT32_C(1) << (member))

/* Byte counts that cannot overflow an int, as 4 << 30 does. */
#define NEAP_KIB(count) ((int64_t)((count)*1024.0))
#define NEAP_MIB(count) ((int64_t)((count)*1048576.0))
#define NEAP_GIB(count) ((int64_t)((count)*1073741824.0))

/* The kind of a failure. neap_message has the particulars. */
typedef enum neap_status {
    NEAP_OK = 0,
    NEAP_ERROR_ARGUMENT,   /* a senseless option or argument, or a call out of order */
    NEAP_ERROR_SHAPE,      /* shapes or axes that do not fit */
    NEAP_ERROR_DTYPE,      /* an element type that the op does not take */
    NEAP_ERROR_HANDLE,     /* a stale, foreign or missing tensor */
    NEAP_ERROR_INDEX,      /* an index out of range */
    NEAP_ERROR_OVERFLOW,   /* a size that does not fit in 64 bits */
    NEAP_ERROR_MEMORY,     /* the budget, the device or the host ran out */
    NEAP_ERROR_NOT_FINITE, /* a stream met NaN, infinity, or a value beyond its range */
    NEAP_ERROR_REPLAY,     /* a block's second pass did not match its first */
    NEAP_ERROR_FILE,       /* a file that is missing, unreadable or damaged */
    NEAP_ERROR_DEVICE,     /* a device that is absent or has failed */
    NEAP_ERROR_USER        /* raised by neap_fail */
} neap_status;

typedef struct neap_ctx neap_ctx;

/* The NEAP_VERSION_TEXT of the library that is running. */
NEAP_API const char *neap_version(void);

/* The rest is private. NEAP_CALLn_ passes n positional arguments and then the named options. A
 * named field repeats a default's designator on purpose, so that warning is off for the call. */
/* clang-format off */
#ifdef __cplusplus
#define NEAP_OVERRIDING_(call) \
    [] { static_assert(false, "named options need C: call the function that ends in _with"); }()
#else
#define NEAP_OVERRIDING_(call)                                \
    __extension__({                                           \
        _Pragma("GCC diagnostic push")                        \
        _Pragma("GCC diagnostic ignored \"-Woverride-init\"") \
        call;                                                 \
        _Pragma("GCC diagnostic pop")                         \
    })
#endif
/* clang-format on */
#define NEAP_CALL0_(f, options, ...) NEAP_OVERRIDING_(f(options(__VA_ARGS__)))
#define NEAP_CALL1_(f, options, a, ...) NEAP_OVERRIDING_(f(a, options(__VA_ARGS__)))
#define NEAP_CALL2_(f, options, a, b, ...) NEAP_OVERRIDING_(f(a, b, options(__VA_ARGS__)))
#define NEAP_CALL3_(f, options, a, b, c, ...) NEAP_OVERRIDING_(f(a, b, c, options(__VA_ARGS__)))
#define NEAP_CALL4_(f, options, a, b, c, d, ...) \
    NEAP_OVERRIDING_(f(a, b, c, d, options(__VA_ARGS__)))
#define NEAP_CALL5_(f, options, a, b, c, d, e, ...) \
    NEAP_OVERRIDING_(f(a, b, c, d, e, options(__VA_ARGS__)))
#define NEAP_OPTIONS_(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

#ifdef __cplusplus
#define NEAP_LITERAL_(type, ...) (type{__VA_ARGS__})
#define NEAP_LIST_(type, element, ...) (neap_list_<type, element>(__VA_ARGS__))
extern "C++" template <typename List, typename Element, typename... Given>
constexpr List neap_list_(Given... given) {
    return {sizeof...(given), {static_cast<Element>(given)...}};
}
#else
#define NEAP_LITERAL_(type, ...) ((type){__VA_ARGS__})
#define NEAP_LIST_(type, element, ...) \
    ((type){(int)(sizeof((element[]){__VA_ARGS__}) / sizeof(element)), {__VA_ARGS__}})
#endif

NEAP_END_DECLARATIONS
#endif
