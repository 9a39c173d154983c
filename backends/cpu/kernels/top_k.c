/* The highest ranks in each row. Elements that beat the k-th best so far gather in a list, which is
 * sorted and cut back to k whenever it is full. */
#include "backends/cpu/simd/row.h"

/* Runs of this length are sorted by counting, which has no branches to mispredict. */
enum { RUN = 8 * LANES, LEAST_SPARE = LANES };

/* Equal keys are in the order of their positions. */
struct list {
    lane_int *keys, *positions;
};

struct ranking {
    const struct top_k_args *args;
    int64_t capacity;
    lane_int *scratch;
};

/* With room for a last vector. */
static int64_t capacity_for(const struct top_k_args *args) {
    return round_up(least(args->width, args->k + most(args->k, LEAST_SPARE)) + LANES, CACHE_LINE);
}

static int count_tasks(const struct device *device, const struct top_k_args *args) {
    enum { SORTING_COST = 32 };
    return few_tasks_for(device, args->rows, args->width + SORTING_COST * capacity_for(args));
}

/* How many of a vector's first `count` keys come before each of them. */
VECTOR_INLINE ints places_within(ints keys, int64_t count) {
    ints places = {0};
    for (int64_t i = 0; i < count; i++)
        places -= (keys[i] > keys) | ((keys[i] == keys) & (lane_numbers() > (lane_int)i));
    return places;
}

static void sort_run(struct list to, struct list from, struct range run) {
    for (int64_t first = run.first; first < run.end; first += LANES) {
        ints own = (ints)load_up_to(from.keys + first, run.end - first);
        int64_t end = least(run.end, first + LANES);
        ints places = places_within(own, end - first) + (lane_int)run.first;
        for (int64_t i = run.first; i < first; i++)
            places -= from.keys[i] >= own;
        for (int64_t i = end; i < run.end; i++)
            places -= from.keys[i] > own;
        for (int64_t i = first; i < end; i++) {
            to.keys[places[i - first]] = from.keys[i];
            to.positions[places[i - first]] = from.positions[i];
        }
    }
}

static void merge(struct list to, struct list from, int64_t first, int64_t middle, int64_t end) {
    for (int64_t at = first, left = first, right = middle; at < end; at++) {
        bool takes_right = left == middle || (right < end && from.keys[right] > from.keys[left]);
        int64_t taken = takes_right ? right : left;
        to.keys[at] = from.keys[taken];
        to.positions[at] = from.positions[taken];
        right += takes_right;
        left += !takes_right;
    }
}

static void swap(struct list lists[2]) {
    struct list held = lists[0];
    lists[0] = lists[1];
    lists[1] = held;
}

/* The first list, highest first. The other is spare. */
static void sort(struct list lists[2], int64_t count) {
    for (int64_t first = 0; first < count; first += RUN)
        sort_run(lists[1], lists[0], (struct range){first, least(count, first + RUN)});
    swap(lists);
    for (int64_t length = RUN; length < count; length *= 2, swap(lists))
        for (int64_t first = 0; first < count; first += 2 * length)
            merge(lists[1], lists[0], first, least(count, first + length),
                  least(count, first + 2 * length));
}

VECTOR_INLINE ints keys_at(const struct top_k_args *args, int64_t at, int64_t count) {
    if (args->dtype == REAL_DTYPE)
        return order_keys(load_up_to((const real *)args->x + at, count)) ^
               -(lane_int)args->smallest;
    ints keys = {0};
    for (int64_t lane = 0; lane < least(LANES, count); lane++)
        keys[lane] = (lane_int)rank_of(args, at + lane);
    return keys;
}

static void rank_row(const struct ranking *job, int64_t row, struct list lists[2]) {
    const struct top_k_args args = *job->args;
    int64_t at = 0, start = row * args.width;
    for (; at < args.width && at + LANES <= job->capacity; at += LANES) {
        store(lists[0].keys + at, (reals)keys_at(&args, start + at, args.width - at));
        store(lists[0].positions + at, (reals)(lane_numbers() + (lane_int)at));
    }
    sort(lists, least(at, args.width));
    while (at < args.width) {
        int64_t count = args.k;
        lane_int bar = lists[0].keys[count - 1];
        for (; at < args.width && count + LANES <= job->capacity; at += LANES) {
            ints keys = keys_at(&args, start + at, args.width - at);
            ints beats = (keys > bar) & (lane_numbers() < (lane_int)least(LANES, args.width - at));
            if (!any_lane(beats))
                continue;
            store_chosen(lists[0].positions + count, beats, lane_numbers() + (lane_int)at);
            count += store_chosen(lists[0].keys + count, beats, keys);
        }
        sort(lists, count);
    }
    for (int64_t i = 0; i < args.k; i++)
        args.positions[row * args.k + i] = lists[0].positions[i];
}

/* A row that fits a vector needs no list. */
static void rank_short_rows(const struct top_k_args args, struct range rows) {
    int64_t unwanted;
    for (int64_t row = rows.first; row < rows.end; row++) {
        ints places = places_within(keys_at(&args, row * args.width, args.width), args.width);
        for (int64_t i = 0; i < args.width; i++)
            *(places[i] < args.k ? args.positions + row * args.k + places[i] : &unwanted) = i;
    }
}

static void top_k_task(const void *ranking, struct task task) {
    const struct ranking *job = ranking;
    lane_int *own = job->scratch + 4 * job->capacity * task.index;
    struct list lists[2] = {{own, own + job->capacity},
                            {own + 2 * job->capacity, own + 3 * job->capacity}};
    struct range rows = share_of(task, job->args->rows, 1);
    if (job->args->width <= LANES)
        rank_short_rows(*job->args, rows);
    else
        for (int64_t row = rows.first; row < rows.end; row++)
            rank_row(job, row, lists);
}

size_t TUNED(top_k_scratch)(const struct device *device, const struct top_k_args *args) {
    return (size_t)(4 * capacity_for(args) * count_tasks(device, args)) * sizeof(lane_int);
}

void TUNED(top_k)(struct device *device, const struct top_k_args *args, void *scratch) {
    if (args->width > ~SIGN_BIT - LANES) /* its positions do not fit a lane */
        reference_top_k(device, args, scratch);
    else
        run_tasks(device, count_tasks(device, args), top_k_task,
                  &(struct ranking){args, capacity_for(args), scratch});
}
