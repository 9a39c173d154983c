/* Reads JPEG files, through libjpeg. It reports errors by a long jump. */
#include "io/pictures/decoding.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

/* Encoders write about ten, and each one is a pass over the whole picture. */
enum { MOST_SCANS = 256 };

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    struct decoding *decoding;
    jmp_buf failure;
};

static _Noreturn void give_up(j_common_ptr jpeg) {
    struct reader *reader = jpeg->client_data;
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    if (jpeg->err->msg_code == JWRN_JPEG_EOF)
        decoding_fail(reader->decoding, "is cut off");
    else
        decoding_fail(reader->decoding, "cannot be decoded: libjpeg says \"%s\"", text);
    longjmp(reader->failure, 1);
}

/* After these warnings libjpeg makes pixels up. The others are common, and harmless. */
static void hear_warning(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC || code == JWRN_BOGUS_PROGRESSION)
        give_up(jpeg);
}

static void count_scans(j_common_ptr jpeg) {
    struct reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number <= MOST_SCANS)
        return;
    decoding_fail(reader->decoding, "has more scans than the limit of %d", MOST_SCANS);
    longjmp(reader->failure, 1);
}

static bool orient(const struct reader *reader) {
    static const char opening[] = {'E', 'x', 'i', 'f', 0, 0};
    for (jpeg_saved_marker_ptr marker = reader->jpeg.marker_list; marker; marker = marker->next)
        if (marker->data_length > sizeof opening &&
            memcmp(marker->data, opening, sizeof opening) == 0)
            return decoding_orient(reader->decoding, marker->data + sizeof opening,
                                   marker->data_length - sizeof opening);
    return true;
}

/* Files hold the four inks inverted. */
static void inks_to_colours(uint8_t *row, ptrdiff_t width) {
    for (ptrdiff_t i = 0; i < width; i++) {
        unsigned light = row[MOST_PIXEL_BYTES * i + 3];
        for (int channel = 0; channel < 3; channel++)
            row[3 * i + channel] =
                (uint8_t)((row[MOST_PIXEL_BYTES * i + channel] * light + INT8_MAX) / UINT8_MAX);
    }
}

static bool read_picture(struct reader *reader) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    struct decoding *decoding = reader->decoding;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, decoding->bytes, decoding->length);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    if (!decoding_admit(decoding, jpeg->image_height, jpeg->image_width,
                        jpeg_has_multiple_scans(jpeg)) ||
        !orient(reader) || !decoding_begin(decoding, jpeg->num_components == 1))
        return false;
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return decoding_fail(decoding, "has %d channels, in no known colours",
                             jpeg->num_components);
    if (!decoding->pixels) /* a check reads every coefficient at any scale */
        jpeg->scale_denom = DCTSIZE * jpeg->scale_num;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY rows = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE,
                                              MOST_PIXEL_BYTES * jpeg->output_width, 1);
    while (jpeg->output_scanline < jpeg->output_height) {
        jpeg_read_scanlines(jpeg, rows, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            inks_to_colours(rows[0], jpeg->output_width);
        decoding_row(decoding, rows[0], decoding->stored.channels);
    }
    return true;
}

/* Apart from the reader's owner, whose changed locals a jump would leave undefined. */
static bool try_reading(struct reader *reader) {
    if (setjmp(reader->failure))
        return false;
    return read_picture(reader);
}

bool decode_jpeg(struct decoding *decoding) {
    struct reader reader = {.progress.progress_monitor = count_scans, .decoding = decoding};
    reader.jpeg.client_data = &reader;
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.errors.error_exit = give_up;
    reader.errors.emit_message = hear_warning;
    bool is_read = try_reading(&reader);
    jpeg_destroy_decompress(&reader.jpeg);
    return is_read;
}
