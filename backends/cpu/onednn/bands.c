/* Sizes bands, and copies them. */
#include "backends/cpu/onednn/bands.h"

#include <string.h>

enum { ENOUGH_BANDS = 8, LEAST_OUTPUTS = 24, LEAST_MULTIPLY_ADDS = 1 << 20 };

struct bands plan_bands(const struct convolution_shape *whole, int64_t floats) {
    struct bands bands = {.shape = *whole};
    while (bands.axis < SLIDE_WIDTH && whole->sliding.axes[bands.axis].out == 1)
        bands.axis++;
    struct slide *slide = &bands.shape.sliding.axes[bands.axis];
    int64_t span = slide->dilation * (slide->taps - 1) + 1;
    int64_t image = operand_floats(whole, OPERAND_X) + operand_floats(whole, OPERAND_Y);
    int64_t outputs =
        most(LEAST_OUTPUTS, LEAST_MULTIPLY_ADDS / operand_floats(whole, OPERAND_WEIGHT));
    int64_t fewest = most(span, divide_up(outputs, out_plane(&whole->sliding) / slide->out));
    int64_t wanted = most(image / floats, ENOUGH_BANDS / whole->batch);
    int64_t rows = divide_up(slide->out, parts_up_to(least(wanted, (slide->out + 1) / fewest)));
    bands.per_image = divide_up(slide->out, rows);
    bands.shape.batch = 1;
    if (bands.per_image > 1)
        *slide = (struct slide){(rows - 1) * slide->stride + span,
                                rows,
                                slide->taps,
                                slide->stride,
                                0,
                                slide->dilation};
    return bands;
}

/* Where a band lies in each of an image's blocks, which are its channels unless an earlier axis has
 * several inputs for its one output. */
struct place {
    float *image;
    int64_t blocks, image_floats, band_floats; /* of one block */
    int64_t first;                             /* of the band's, in the image's */
    struct range inside;                       /* of the band's */
};

static struct place place_of(const struct convolution *job, const struct bands *bands,
                             enum operand operand, int64_t number) {
    const struct slide *whole = &job->shape->sliding.axes[bands->axis],
                       *own = &bands->shape.sliding.axes[bands->axis];
    bool is_x = operand == OPERAND_X;
    int64_t row = 1, first = number % bands->per_image * own->out;
    for (const struct slide *later = whole + 1; later < job->shape->sliding.axes + SPATIAL_AXES;
         later++)
        row *= is_x ? later->in : later->out;
    struct place place = {.image = job->data[operand] +
                                   number / bands->per_image * operand_floats(job->shape, operand),
                          .image_floats = row * (is_x ? whole->in : whole->out),
                          .band_floats = row * (is_x ? own->in : own->out),
                          .first = row * (is_x ? slide_source(whole, first, 0) : first)};
    place.blocks = operand_floats(job->shape, operand) / place.image_floats;
    place.inside = (struct range){most(0, -place.first),
                                  least(place.band_floats, place.image_floats - place.first)};
    return place;
}

void read_band(const struct convolution *job, const struct bands *bands, enum operand operand,
               int64_t number, float *band) {
    struct place at = place_of(job, bands, operand, number);
    int64_t count = at.inside.end - at.inside.first;
    if (count < at.band_floats)
        memset(band, 0, (size_t)(at.blocks * at.band_floats) * sizeof *band);
    for (int64_t i = 0; i < at.blocks && count > 0; i++)
        memcpy(band + i * at.band_floats + at.inside.first,
               at.image + (i * at.image_floats + at.first + at.inside.first),
               (size_t)count * sizeof *band);
}

void write_band(const struct convolution *job, const struct bands *bands, enum operand operand,
                int64_t number, const float *band) {
    struct place at = place_of(job, bands, operand, number);
    int64_t count = at.inside.end - at.inside.first;
    for (int64_t i = 0; i < at.blocks && count > 0; i++) {
        float *to = at.image + (i * at.image_floats + at.first + at.inside.first);
        const float *from = band + i * at.band_floats + at.inside.first;
        if (operand == OPERAND_X)
            add_floats(to, from, count);
        else
            memcpy(to, from, (size_t)count * sizeof *band);
    }
}
