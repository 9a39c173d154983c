/* Rotary positions. A task takes some steps, and works out each sine once for all heads. */
#include "backends/cpu/simd/direction.h"
#include "backends/cpu/simd/tuned.h"

/* A task goes through the columns in strips of this many, whose frequencies it keeps. */
enum { STRIP = 128, WIDE_LANES = VECTOR_BITS / 64 };

/* With interleaved pairs a strip has an angle for each column, and otherwise one for each pair. */
struct strip {
    int64_t first, count;
    double frequencies[STRIP];
    real cosines[STRIP], sines[STRIP];
};

static void find_frequencies(const struct rotary_args *args, struct strip *strip) {
    for (int64_t i = 0; i < round_up(strip->count, LANES); i++) {
        int64_t column = strip->first + least(i, strip->count - 1);
        /* The first of a pair takes minus the sine. */
        double sign = args->interleaved && column % 2 == 0 ? -1 : 1;
        strip->frequencies[i] =
            sign * rotary_frequency(args, args->interleaved ? column / 2 : column);
    }
}

static void find_directions(struct strip *strip, double position, double gain) {
    typedef real wide_lanes __attribute__((vector_size(WIDE_LANES * sizeof(real))));
    for (int64_t i = 0; i < round_up(strip->count, LANES); i += WIDE_LANES) {
        struct direction unit = direction_at(position * (doubles)load(strip->frequencies + i));
        wide_lanes cosines = __builtin_convertvector(gain * unit.cosine, wide_lanes);
        wide_lanes sines = __builtin_convertvector(gain * unit.sine, wide_lanes);
        memcpy(strip->cosines + i, &cosines, sizeof cosines);
        memcpy(strip->sines + i, &sines, sizeof sines);
    }
}

static void turn_halves(const struct strip *strip, real *out, const real *x, int64_t half) {
    for (int64_t i = 0, left = strip->count; left > 0; i += LANES, left -= LANES) {
        reals cosine = load(strip->cosines + i), sine = load(strip->sines + i);
        reals a = load_up_to(x + i, left), b = load_up_to(x + half + i, left);
        store_up_to(out + i, a * cosine - b * sine, left);
        store_up_to(out + half + i, b * cosine + a * sine, left);
    }
}

static void turn_neighbours(const struct strip *strip, real *out, const real *x) {
#define PARTNERS(first) QUAD_OF((first) + 1, (first), (first) + 3, (first) + 2)
    for (int64_t i = 0, left = strip->count; left > 0; i += LANES, left -= LANES) {
        reals own = load_up_to(x + i, left), partner = SHUFFLE(own, own, PARTNERS);
        store_up_to(out + i, own * load(strip->cosines + i) + partner * load(strip->sines + i),
                    left);
    }
#undef PARTNERS
}

static real *row_of(const struct heads *of, int64_t batch, int64_t head, int64_t step) {
    return (real *)of->data + batch * of->batch_stride + head * of->head_stride +
           step * of->step_stride;
}

static void turn_step(const struct rotary_args *args, const struct strip *strip, int64_t step) {
    for (int64_t batch = 0; batch < args->batch; batch++) {
        for (int64_t head = 0; head < args->heads; head++) {
            real *out = row_of(&args->out, batch, head, step) + strip->first;
            const real *x = row_of(&args->x, batch, head, step) + strip->first;
            if (args->interleaved)
                turn_neighbours(strip, out, x);
            else
                turn_halves(strip, out, x, args->width / 2);
        }
    }
}

static void rotary_task(const void *job, struct task task) {
    const struct rotary_args *args = job;
    struct range steps = share_of(task, args->steps, 1);
    int64_t angles = args->interleaved ? args->width : args->width / 2;
    struct strip strip;
    for (strip.first = 0; strip.first < angles; strip.first += STRIP) {
        strip.count = least(STRIP, angles - strip.first);
        find_frequencies(args, &strip);
        for (int64_t step = steps.first; step < steps.end; step++) {
            find_directions(&strip, (double)(args->offset + step), args->gain);
            turn_step(args, &strip, step);
        }
    }
}

void TUNED(rotary)(struct device *device, const struct rotary_args *args, void *scratch) {
    run_tasks(device, few_tasks_for(device, args->steps, args->batch * args->heads * args->width),
              rotary_task, args);
}
