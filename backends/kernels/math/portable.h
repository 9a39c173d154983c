/* Lets one definition of a small function serve the host and a GPU. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_PORTABLE_H
#define NEAP_BACKENDS_KERNELS_MATH_PORTABLE_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* A back end whose compiler needs qualifiers defines this first. */
#ifndef KERNEL_INLINE
#define KERNEL_INLINE static inline
#endif

/* For one that only the host calls. */
#ifdef __cplusplus
#define HOST_INLINE inline
#else
#define HOST_INLINE static inline
#endif

#endif
