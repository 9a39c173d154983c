/* Reads and writes PNG files, through libspng. */
#include "neap/pictures.h"

#include "io/pictures/decoding.h"
#include "io/replacement.h"
#include "neap/ops.h"
#include "runtime/context.h"
#include "runtime/error.h"
#include "tensor/handle.h"
#include "tensor/shape.h"

#include <spng.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CHUNK_BYTES = 1 << 26 };

static bool check(struct decoding *decoding, int status) {
    if (status == SPNG_OK)
        return true;
    if (status == SPNG_IO_EOF || status == SPNG_EOF)
        return decoding_fail(decoding, "is cut off");
    if (status == SPNG_EMEM)
        return decoding_fail(decoding, "the host has no memory to decode it");
    return decoding_fail(decoding, "is damaged: libspng says \"%s\"", spng_strerror(status));
}

static bool is_grey(spng_ctx *png, const struct spng_ihdr *header) {
    struct spng_plte palette;
    if (header->color_type != SPNG_COLOR_TYPE_INDEXED || spng_get_plte(png, &palette) != SPNG_OK)
        return !(header->color_type & SPNG_COLOR_TYPE_TRUECOLOR);
    for (uint32_t i = 0; i < palette.n_entries; i++)
        if (palette.entries[i].red != palette.entries[i].green ||
            palette.entries[i].red != palette.entries[i].blue)
            return false;
    return true;
}

/* On white, as a viewer shows it. The colour behind a clear pixel is often no part of the picture.
 */
static void take_row(struct decoding *decoding, uint8_t *row) {
    for (ptrdiff_t i = 0; decoding->pixels && i < decoding->stored.width; i++) {
        unsigned alpha = row[MOST_PIXEL_BYTES * i + 3];
        for (int channel = 0; channel < 3; channel++) {
            unsigned ink = UINT8_MAX - row[MOST_PIXEL_BYTES * i + channel];
            row[3 * i + channel] = (uint8_t)(UINT8_MAX - (ink * alpha + INT8_MAX) / UINT8_MAX);
        }
    }
    decoding_row(decoding, row, 3);
}

static bool decode_rows(struct decoding *decoding, spng_ctx *png, bool is_held) {
    size_t row_bytes = MOST_PIXEL_BYTES * (size_t)decoding->stored.width;
    size_t height = (size_t)decoding->stored.height, bytes = row_bytes * (is_held ? height : 1);
    uint8_t *rows = malloc(bytes);
    int flags = SPNG_DECODE_TRNS | (is_held ? 0 : SPNG_DECODE_PROGRESSIVE);
    int status = rows ? spng_decode_image(png, rows, bytes, SPNG_FMT_RGBA8, flags) : SPNG_EMEM;
    for (size_t y = 0; y < height && status == SPNG_OK; y++) {
        status = is_held ? SPNG_OK : spng_decode_row(png, rows, row_bytes);
        status = status == SPNG_EOI ? SPNG_OK : status;
        if (status == SPNG_OK)
            take_row(decoding, rows + (is_held ? y * row_bytes : 0));
    }
    free(rows);
    return check(decoding, status);
}

static bool orient(struct decoding *decoding, spng_ctx *png) {
    struct spng_exif exif;
    int status = spng_get_exif(png, &exif);
    return status == SPNG_ECHUNKAVAIL ||
           (check(decoding, status) &&
            decoding_orient(decoding, (const uint8_t *)exif.data, exif.length));
}

/* `used` gets the orientation by which the rows were turned. */
static bool decode_once(struct decoding *decoding, int *used) {
    struct spng_ihdr header = {0};
    spng_ctx *png = spng_ctx_new(0);
    bool is_good =
        check(decoding,
              png ? spng_set_chunk_limits(png, MOST_CHUNK_BYTES, MOST_CHUNK_BYTES) : SPNG_EMEM) &&
        check(decoding, spng_set_png_buffer(png, decoding->bytes, decoding->length)) &&
        check(decoding, spng_get_ihdr(png, &header)) &&
        decoding_admit(decoding, header.height, header.width, header.interlace_method) &&
        orient(decoding, png) && decoding_begin(decoding, is_grey(png, &header));
    *used = decoding->orientation;
    is_good = is_good && decode_rows(decoding, png, header.interlace_method) &&
              check(decoding, spng_decode_chunks(png)) && orient(decoding, png);
    spng_ctx_free(png);
    return is_good;
}

/* Some programs write the EXIF after the pixels. */
bool decode_png(struct decoding *decoding) {
    int used = UPRIGHT;
    if (!decode_once(decoding, &used))
        return false;
    fit_end(&decoding->fit);
    return used == decoding->orientation || !decoding->pixels || decode_once(decoding, &used);
}

static int write_bytes(spng_ctx *png, void *file, void *bytes, size_t count) {
    return replacement_write(file, bytes, count) ? SPNG_OK : SPNG_IO_ERROR;
}

/* From [height, width, channels]. */
static void encode(struct replacement *file, neap_shape shape, const uint8_t *pixels) {
    struct spng_ihdr header = {.width = (uint32_t)shape.dims[2],
                               .height = (uint32_t)shape.dims[1],
                               .bit_depth = CHAR_BIT,
                               .color_type = shape.dims[0] == 1 ? SPNG_COLOR_TYPE_GRAYSCALE
                                                                : SPNG_COLOR_TYPE_TRUECOLOR};
    spng_ctx *png = spng_ctx_new(SPNG_CTX_ENCODER);
    int status = png ? spng_set_png_stream(png, write_bytes, file) : SPNG_EMEM;
    if (status == SPNG_OK)
        status = spng_set_ihdr(png, &header);
    if (status == SPNG_OK)
        status = spng_encode_image(png, pixels, (size_t)shape_count(shape), SPNG_FMT_PNG,
                                   SPNG_ENCODE_FINALIZE);
    if (status != SPNG_OK)
        fail_at(file->ctx, file->path, NEAP_ERROR_FILE, "cannot encode: libspng says \"%s\"",
                spng_strerror(status));
    spng_ctx_free(png);
}

static bool check_writable(neap_tensor pixels, const char *path) {
    neap_shape shape = neap_shape_of(pixels);
    if (!path || !path[0])
        return fail(pixels.ctx, NEAP_ERROR_ARGUMENT, "write_png wants a path");
    if (lacks_values(pixels.ctx))
        return fail_at(pixels.ctx, path, NEAP_ERROR_ARGUMENT,
                       "was not written, since %s has no values to save",
                       pixels.ctx->device->stand_in);
    if (neap_dtype_of(pixels) != NEAP_U8)
        return fail(pixels.ctx, NEAP_ERROR_DTYPE, "write_png wants bytes, got %s",
                    neap_dtype_name(neap_dtype_of(pixels)));
    return (shape.rank == 3 && (shape.dims[0] == 1 || shape.dims[0] == 3) &&
            shape_count(shape) > 0 && shape_count(shape) <= INT32_MAX) ||
           fail(pixels.ctx, NEAP_ERROR_SHAPE,
                "write_png wants [1 or 3, height, width] with 1 to 2^31 - 1 elements, got %s",
                SHAPE_TEXT(shape));
}

neap_status neap_write_png(neap_tensor pixels, const char *path) {
    neap_ctx *ctx = pixels.ctx;
    if (!resolve(pixels, "write_png") || !is_healthy(ctx) || !check_writable(pixels, path))
        return ctx ? neap_error(ctx) : NEAP_ERROR_HANDLE;
    int64_t count = neap_count(pixels);
    uint8_t *rows = host_allocate(ctx, (size_t)count, 1);
    neap_scope scope = neap_scope_open(ctx);
    neap_to_array(neap_transpose(neap_transpose(pixels, 0, 1), 1, 2), NEAP_U8, rows, count);
    neap_scope_close(scope);
    struct replacement file;
    if (is_healthy(ctx) && replacement_begin(&file, ctx, path, FOLLOW_LINK)) {
        encode(&file, neap_shape_of(pixels), rows);
        replacement_finish(&file);
    }
    free(rows);
    return neap_error(ctx);
}
