/* Winograd's transforms of the images. */
#include "backends/cpu/vision/winograd_images.h"

static int64_t column_of(const struct tile_run *run, int64_t tile) {
    return least(run->column + tile * OUT_SIDE, run->last_column);
}

/* The planes of the run's image, from that channel on. */
static struct rows planes_from(const struct images *images, const struct tile_run *run,
                               int64_t channel) {
    int64_t plane = images->height * images->width;
    return (struct rows){images->data + (run->image * images->channels + channel) * plane, plane};
}

/* Four pixels of a line, each as a vector of channels. A line outside the image is zeros. */
VECTOR_INLINE void load_pixels(floats pixels[OUT_SIDE], const struct images *images,
                               struct rows planes, int64_t line, int64_t column) {
    bool is_inside = line >= 0 && line < images->height;
    UNROLLED
    for (int i = 0; i < OUT_SIDE; i++)
        pixels[i] = splat(0);
    if (!is_inside)
        return;
    const float *first = planes.data + line * images->width + column;
    UNROLLED
    for (int i = 0; i < OUT_SIDE; i++)
        pixels[i] = load_quads(first + i * planes.stride, 4 * planes.stride);
    transpose_in_quads(pixels);
}

VECTOR_INLINE void store_pixels(struct rows planes, floats pixels[OUT_SIDE]) {
    transpose_in_quads(pixels);
    UNROLLED
    for (int i = 0; i < OUT_SIDE; i++)
        store_quads(planes.data + i * planes.stride, 4 * planes.stride, pixels[i]);
}

/* A column of inputs, transformed downwards. Neighbouring tiles share two of them. */
struct column {
    floats at[IN_SIDE];
};

VECTOR_INLINE void transform_four_columns(struct column *columns, const struct images *x,
                                          struct rows planes, int64_t top, int64_t left) {
    floats pixels[IN_SIDE][OUT_SIDE], line[IN_SIDE];
    UNROLLED
    for (int i = 0; i < IN_SIDE; i++)
        load_pixels(pixels[i], x, planes, top + i, left);
    UNROLLED
    for (int j = 0; j < OUT_SIDE; j++) {
        UNROLLED
        for (int i = 0; i < IN_SIDE; i++)
            line[i] = pixels[i][j];
        input_to_points(columns[j].at, line);
    }
}

VECTOR_INLINE void store_points(float *tile, int64_t row, const floats at[IN_SIDE]) {
    UNROLLED
    for (int64_t j = 0; j < IN_SIDE; j++)
        store(tile + (row * IN_SIDE + j) * SLOT_FLOATS, at[j]);
}

VECTOR_INLINE void transform_across(float *tile, const struct column *columns) {
    UNROLLED
    for (int i = 0; i < IN_SIDE; i++) {
        floats line[IN_SIDE], result[IN_SIDE];
        UNROLLED
        for (int j = 0; j < IN_SIDE; j++)
            line[j] = columns[j].at[i];
        input_to_points(result, line);
        store_points(tile, i, result);
    }
}

void TUNED(inputs_to_points)(const struct images *images, const struct tile_run *run,
                             float *points) {
    const struct images x = *images;
    struct column columns[LONGEST_RUN * OUT_SIDE + WINDOW_SIDE - 1];
    int64_t top = run->line - x.padding_above, left = column_of(run, 0) - x.padding_left;
    int64_t right = column_of(run, run->count - 1) - x.padding_left + IN_SIDE;
    struct range inside = {most(left, 0), least(right, x.width)};
    for (int64_t j = left; j < right; j++)
        for (int i = 0; (j < inside.first || j >= inside.end) && i < IN_SIDE; i++)
            columns[j - left].at[i] = splat(0);
    for (int64_t channel = 0; channel < x.channels; channel += LANES) {
        for (int64_t j = inside.first; j < inside.end; j += OUT_SIDE) {
            int64_t first = least(j, inside.end - OUT_SIDE);
            transform_four_columns(columns + (first - left), &x, planes_from(&x, run, channel), top,
                                   first);
        }
        for (int64_t tile = 0; tile < run->count; tile++)
            transform_across(points + point_offset(tile, channel),
                             columns + (column_of(run, tile) - column_of(run, 0)));
    }
}

VECTOR_INLINE void transform_gradients(float *tile, const struct images *dy, struct rows planes,
                                       int64_t top, int64_t left, int64_t overlap) {
    floats pixels[OUT_SIDE][OUT_SIDE], halfway[OUT_SIDE][IN_SIDE], line[OUT_SIDE], result[IN_SIDE];
    UNROLLED
    for (int i = 0; i < OUT_SIDE; i++)
        load_pixels(pixels[i], dy, planes, top + i, left);
    UNROLLED
    for (int j = 0; j < OUT_SIDE; j++) {
        UNROLLED
        for (int i = 0; i < OUT_SIDE; i++)
            line[i] = j < overlap ? splat(0) : pixels[i][j];
        output_to_points(halfway[j], line);
    }
    UNROLLED
    for (int i = 0; i < IN_SIDE; i++) {
        UNROLLED
        for (int j = 0; j < OUT_SIDE; j++)
            line[j] = halfway[j][i];
        output_to_points(result, line);
        store_points(tile, i, result);
    }
}

void TUNED(gradients_to_points)(const struct images *images, const struct tile_run *run,
                                float *points) {
    const struct images dy = *images;
    for (int64_t channel = 0; channel < dy.channels; channel += LANES)
        for (int64_t tile = 0; tile < run->count; tile++)
            transform_gradients(points + point_offset(tile, channel), &dy,
                                planes_from(&dy, run, channel), run->line, column_of(run, tile),
                                run->column + tile * OUT_SIDE - column_of(run, tile));
}

VECTOR_INLINE void transform_outputs(struct rows planes, int64_t width, int64_t lines,
                                     const float *tile, floats bias) {
    floats halfway[IN_SIDE][OUT_SIDE], line[IN_SIDE], pixels[OUT_SIDE];
    UNROLLED
    for (int64_t j = 0; j < IN_SIDE; j++) {
        UNROLLED
        for (int64_t i = 0; i < IN_SIDE; i++)
            line[i] = load(tile + (i * IN_SIDE + j) * SLOT_FLOATS);
        points_to_output(halfway[j], line);
    }
    UNROLLED
    for (int i = 0; i < OUT_SIDE; i++) {
        if (i >= lines)
            return;
        UNROLLED
        for (int j = 0; j < IN_SIDE; j++)
            line[j] = halfway[j][i];
        points_to_output(pixels, line);
        UNROLLED
        for (int j = 0; j < OUT_SIDE; j++)
            pixels[j] += bias;
        store_pixels(rows_from(planes, 0, i * width), pixels);
    }
}

void TUNED(points_to_outputs)(const struct images *images, const struct tile_run *run,
                              const float *points, const float *bias) {
    const struct images y = *images;
    for (int64_t channel = 0; channel < y.channels; channel += LANES) {
        struct rows planes = rows_from(planes_from(&y, run, channel), 0, run->line * y.width);
        for (int64_t tile = 0; tile < run->count; tile++)
            transform_outputs(rows_from(planes, 0, column_of(run, tile)), y.width,
                              y.height - run->line, points + point_offset(tile, channel),
                              bias ? load(bias + channel) : splat(0));
    }
}
