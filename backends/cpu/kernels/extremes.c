/* Maxima and minima, and their first positions. A minimum is the maximum of the negated elements.
 */
#include "backends/cpu/kernels/reduce.h"

/* The first extreme so far of each lane. */
struct leaders {
    ints keys, positions;
};

VECTOR_INLINE struct leaders no_leaders(void) {
    return (struct leaders){.keys = (ints){0} + LOWEST_KEY};
}

VECTOR_INLINE void challenge(struct leaders *best, ints keys, int64_t position) {
    ints wins = keys > best->keys;
    best->positions = choose_ints(wins, (ints){0} + (lane_int)position, best->positions);
    best->keys = larger_ints(keys, best->keys);
}

static int64_t first_leader(struct leaders best, ints offsets) {
    ints is_best = best.keys == largest_int(best.keys);
    return -largest_int(choose_ints(is_best, -(best.positions + offsets), no_leaders().keys));
}

/* NaN wins, and of equals the earlier. */
VECTOR_INLINE reals later_if_larger(reals earlier, reals later) {
    return choose(is_nan(later), later, larger(later, earlier));
}

/* The largest of each lane, or NaN, among the elements from `first` to at least a vector later. */
VECTOR_INLINE reals largest_lanes(const real *x, int64_t first, int64_t end, real sign) {
    reals even = sign * load(x + end - LANES), odd = even, sizes = absolute(even);
    for (; first + LANES < end; first += 2 * (int64_t)LANES) {
        reals one = load(x + first), other = load(x + least(first + LANES, end - LANES));
        even = larger(sign * one, even);
        odd = larger(sign * other, odd);
        sizes += absolute(one) + absolute(other); /* which is NaN only if one of them is */
    }
    return choose(is_nan(sizes), sizes, larger(even, odd));
}

/* The first of a long row's blocks to hold its extreme. It takes fewer steps than finding that. */
static struct range find_block(const real *x, struct range along, real sign) {
    enum { BLOCK = 4 * CHAINED_LANES };
    if (along.end - along.first < 3 * (int64_t)BLOCK)
        return along;
    struct leaders best = no_leaders();
    for (int64_t at = along.first; at < along.end; at += BLOCK) {
        int64_t first = least(at, along.end - BLOCK);
        challenge(&best, order_keys(largest_lanes(x, first, first + BLOCK, sign)), first);
    }
    int64_t first = first_leader(best, (ints){0});
    return (struct range){first, first + BLOCK};
}

static int64_t find_in_row(const real *x, struct range along, real sign) {
    along = find_block(x, along, sign);
    struct leaders best = no_leaders();
    int64_t at = along.first;
    for (; at + LANES <= along.end; at += LANES)
        challenge(&best, order_keys(sign * load(x + at)), at);
    if (at < along.end) {
        ints keys = order_keys(sign * load_up_to(x + at, along.end - at));
        challenge(&best, (ints)keep_up_to((reals)keys, along.end - at, (reals)best.keys), at);
    }
    return first_leader(best, lane_numbers());
}

static void find_in_columns(struct leaders *best, struct strip strip, struct range along,
                            real sign) {
    for (int64_t row = along.first; row < along.end; row += ROWS_AT_ONCE) {
        for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES) {
            struct leaders own = row == along.first ? no_leaders() : best[i];
            for (int64_t j = row; j < least(along.end, row + ROWS_AT_ONCE); j++) {
                reals values = load_up_to(strip.x + j * strip.stride + i * LANES, left);
                challenge(&own, order_keys(sign * values), j);
            }
            best[i] = own;
        }
    }
}

static void pick_from_columns(real *out, struct strip strip, struct range along, real sign) {
    reals best[STRIP / LANES];
    for (int64_t row = along.first; row < along.end; row += ROWS_AT_ONCE) {
        const real *rows[ROWS_AT_ONCE]; /* the last may repeat */
        for (int j = 0; j < ROWS_AT_ONCE; j++)
            rows[j] = strip.x + least(row + j, along.end - 1) * strip.stride;
        for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES) {
            reals own = row == along.first ? splat(-INFINITY) : best[i];
            UNROLLED
            for (int j = 0; j < ROWS_AT_ONCE; j++)
                own = later_if_larger(own, sign * load_up_to(rows[j] + i * LANES, left));
            best[i] = own;
        }
    }
    for (int64_t i = 0, left = strip.width; left > 0; i++, left -= LANES)
        store_up_to(out + i * LANES, sign * best[i], left);
}

static bool gives_positions(const struct reduce_args *args) {
    return args->op == REDUCE_ARGMAX || args->op == REDUCE_ARGMIN;
}

static real sign_of(const struct reduce_args *args) {
    return args->op == REDUCE_MIN || args->op == REDUCE_ARGMIN ? -1 : 1;
}

static void find_in_part(const struct reduce_args *args, const struct strip *strip,
                         struct range along, union partial *found) {
    if (strip->stride == 1) {
        found->position = find_in_row(strip->x, along, sign_of(args));
        return;
    }
    struct leaders best[STRIP / LANES];
    find_in_columns(best, *strip, along, sign_of(args));
    for (int64_t i = 0, left = strip->width; left > 0; i++, left -= LANES)
        for (int64_t lane = 0; lane < least(LANES, left); lane++)
            found[i * LANES + lane].position = best[i].positions[lane];
}

static void search_part(const struct reduce_args *args, const struct strip *strip,
                        struct range along, union partial *found) {
    if (gives_positions(args)) {
        find_in_part(args, strip, along, found);
    } else if (strip->stride == 1) {
        found->extreme = strip->x[find_in_row(strip->x, along, sign_of(args))];
    } else {
        real best[STRIP];
        pick_from_columns(best, *strip, along, sign_of(args));
        for (int64_t i = 0; i < strip->width; i++)
            found[i].extreme = best[i];
    }
}

static void search_columns(const struct reduce_args *args, const struct strip *strip) {
    struct range along = {0, args->length};
    if (gives_positions(args))
        find_in_part(args, strip, along, (union partial *)args->out + strip->at);
    else
        pick_from_columns((real *)args->out + strip->at, *strip, along, sign_of(args));
}

/* Of the values, only the sign of a 0 depends on which of equals is first. */
static void search_rows(const struct reduce_args *args, struct range rows) {
    struct range along = {0, args->length};
    real sign = sign_of(args);
    for (int64_t i = rows.first; i < rows.end; i++) {
        const real *x = (const real *)args->x + i * along.end;
        if (gives_positions(args)) {
            ((int64_t *)args->out)[i] = find_in_row(x, along, sign);
            continue;
        }
        reals lanes = largest_lanes(x, 0, along.end, sign);
        real best = any_lane(is_nan(lanes)) ? NAN : sign * largest_lane(lanes);
        ((real *)args->out)[i] = best != 0 ? best : x[find_in_row(x, along, sign)];
    }
}

static bool takes_lead(const struct reduce_args *args, real later, real leader) {
    return !isnan(leader) && !(sign_of(args) * later <= sign_of(args) * leader);
}

static void join_positions(const struct reduce_args *args, union partial *partials, int parts) {
    int64_t outputs = args->outer * args->inner;
    for (int64_t i = 0; i < outputs; i++) {
        const real *x =
            (const real *)args->x + i / args->inner * args->length * args->inner + i % args->inner;
        int64_t best = partials[i].position;
        for (int64_t part = 1; part < parts; part++) {
            int64_t later = partials[part * outputs + i].position;
            best = takes_lead(args, x[later * args->inner], x[best * args->inner]) ? later : best;
        }
        ((int64_t *)args->out)[i] = best;
    }
}

static void join_extremes(const struct reduce_args *args, union partial *partials, int parts) {
    if (gives_positions(args)) {
        join_positions(args, partials, parts);
        return;
    }
    int64_t outputs = args->outer * args->inner;
    real *out = args->out, sign = sign_of(args);
    for (int64_t i = 0, left = outputs; left > 0; i += LANES, left -= LANES) {
        reals best = splat(-INFINITY);
        for (int64_t part = 0; part < parts; part++)
            best =
                later_if_larger(best, sign * load_stepped(&partials[part * outputs + i].extreme,
                                                          sizeof *partials / sizeof(real), left));
        store_up_to(out + i, sign * best, left);
    }
}

const struct reducer TUNED(extremes) = {search_rows, search_columns, search_part, join_extremes};
