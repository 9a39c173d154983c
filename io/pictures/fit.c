/* Sums rows first, which vectorises, and then filters along the few rows that are left. */
#include "io/pictures/fit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* `length` pixels of the result cover the middle `covered` of `stored` ones. */
static bool make_filter(struct filter *filter, int stored, double covered, int length) {
    double scale = covered / length, reach = fmax(scale, 1);
    filter->length = length;
    filter->widest = 2 * (int)ceil(reach) + 1;
    filter->taps = calloc((size_t)length, sizeof *filter->taps);
    filter->weights = malloc((size_t)length * (size_t)filter->widest * sizeof(float));
    if (length < 1 || !filter->taps || !filter->weights)
        return false;
    for (int i = 0; i < length; i++) {
        double centre = (stored - covered) / 2 + (i + 0.5) * scale - 0.5, total = 0;
        int first = (int)fmax(floor(centre - reach) + 1, 0);
        int end = (int)fmin(ceil(centre + reach), stored);
        float *weights = filter->weights + (size_t)i * (size_t)filter->widest;
        for (int at = first; at < end; at++)
            total += reach - fabs(at - centre);
        for (int at = first; at < end; at++)
            weights[at - first] = (float)((reach - fabs(at - centre)) / total);
        filter->taps[i] = (struct taps){first, end - first};
    }
    return true;
}

static int end_of(struct taps reached) {
    return reached.first + reached.count;
}

static int most_overlapping(const struct filter *filter) {
    int most = 1;
    for (int first = 0, last = 0; last < filter->length; last++) {
        while (end_of(filter->taps[first]) <= filter->taps[last].first)
            first++;
        most = last - first >= most ? last - first + 1 : most;
    }
    return most;
}

static void reverse(struct fit *fit, struct filter *filter) {
    fit->origin += (filter->length - 1) * filter->stride;
    filter->stride = -filter->stride;
}

bool fit_begin(struct fit *fit, int height, int width, int orientation, struct picture_shape shape,
               uint8_t *result) {
    static const struct {
        bool rows, columns;
    } reversed[LAST_ORIENTATION + 1] = {
        [2] = {false, true}, [3] = {true, true}, [4] = {true, false},
        [6] = {true, false}, [7] = {true, true}, [8] = {false, true}};
    bool swaps = swaps_sides(orientation);
    int rows = swaps ? shape.width : shape.height, columns = swaps ? shape.height : shape.width;
    double scale = fmin((double)height / rows, (double)width / columns);
    *fit = (struct fit){.rows.stride = swaps ? 1 : shape.width,
                        .columns.stride = swaps ? shape.width : 1,
                        .channels = shape.channels};
    fit->origin = result;
    if (!make_filter(&fit->rows, height, scale * rows, rows) ||
        !make_filter(&fit->columns, width, scale * columns, columns))
        return false;
    if (reversed[orientation].rows)
        reverse(fit, &fit->rows);
    if (reversed[orientation].columns)
        reverse(fit, &fit->columns);
    const struct taps *taps = fit->columns.taps;
    fit->span = (size_t)(end_of(taps[columns - 1]) - taps[0].first) * (size_t)shape.channels;
    fit->most_open = most_overlapping(&fit->rows);
    fit->sums = calloc((size_t)fit->most_open * fit->span, sizeof(float));
    return fit->sums != NULL;
}

void fit_end(struct fit *fit) {
    free(fit->rows.taps);
    free(fit->rows.weights);
    free(fit->columns.taps);
    free(fit->columns.weights);
    free(fit->sums);
    *fit = (struct fit){0};
}

static void finish_row(const struct fit *fit, int row, float *sums) {
    const struct filter *filter = &fit->columns;
    ptrdiff_t channels = fit->channels, plane = (ptrdiff_t)fit->rows.length * filter->length;
    for (ptrdiff_t column = 0; column < filter->length; column++) {
        struct taps reached = filter->taps[column];
        const float *weights = filter->weights + column * filter->widest;
        const float *from = sums + (reached.first - filter->taps[0].first) * channels;
        uint8_t *to = fit->origin + row * fit->rows.stride + column * filter->stride;
        for (ptrdiff_t channel = 0; channel < channels; channel++) {
            float sum = 0.5F;
            for (ptrdiff_t i = 0; i < reached.count; i++)
                sum += weights[i] * from[i * channels + channel];
            to[channel * plane] = (uint8_t)sum;
        }
    }
    memset(sums, 0, fit->span * sizeof *sums);
}

static void add_scaled(float *restrict sums, const uint8_t *restrict row, float weight,
                       size_t count) {
    for (size_t i = 0; i < count; i++)
        sums[i] += weight * (float)row[i];
}

void fit_row(struct fit *fit, const uint8_t *row) {
    const struct filter *filter = &fit->rows;
    int stored = fit->next_row++;
    row += (ptrdiff_t)fit->columns.taps[0].first * fit->channels;
    for (int i = fit->first_open; i < filter->length && filter->taps[i].first <= stored; i++) {
        float *sums = fit->sums + (size_t)(i % fit->most_open) * fit->span;
        struct taps reached = filter->taps[i];
        add_scaled(sums, row, filter->weights[i * filter->widest + stored - reached.first],
                   fit->span);
        if (stored == end_of(reached) - 1)
            finish_row(fit, fit->first_open++, sums);
    }
}

void convert_channels(uint8_t *row, int width, int from, int to) {
    enum { RED = 19595, GREEN = 38470, BLUE = 7471, ONE = 1 << 16 }; /* the luma of ITU-R 601 */
    if (from < to)
        for (ptrdiff_t i = width - 1; i >= 0; i--)
            memset(row + 3 * i, row[i], 3);
    else if (from > to)
        for (ptrdiff_t i = 0; i < width; i++)
            row[i] = (uint8_t)((RED * row[3 * i] + GREEN * row[3 * i + 1] + BLUE * row[3 * i + 2] +
                                ONE / 2) /
                               ONE);
}
