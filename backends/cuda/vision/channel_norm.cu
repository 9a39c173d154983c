/* Batch norm and group norm. There are often too few sets to fill a GPU, so the passes over x go by
 * planes, and a small kernel between them combines each set's planes. */
#include "backends/cuda/common/rows.cuh"

namespace neap_cuda {
namespace {

/* Going forward, a mean and a sum of squared deviations from it. Going backward, sums of dy and of
 * dy times the normalised x. */
template <typename T> struct moments { T first, second; };

/* What one plane goes through. */
template <typename T> struct plane_map {
    T mean, gain, shift;
    bool relu;

    DEVICE_INLINE T affine(T x) const {
        return (x - mean) * gain + shift;
    }
    DEVICE_INLINE T output(T x) const {
        return relu && affine(x) < 0 ? 0 : affine(x);
    }
    DEVICE_INLINE T affine_gradient(T x, T dy) const {
        return !relu || affine(x) > 0 ? dy : 0;
    }
};

template <typename T> struct norm_job {
    channel_norm_args args;
    plane_sets sets;
    moments<T> *of_plane, *of_set;

    KERNEL_INLINE int64_t planes() const {
        return args.batch * args.channels;
    }
    DEVICE_INLINE int64_t set_of(int64_t plane) const {
        return args.groups ? plane / sets.members : plane % args.channels;
    }
    DEVICE_INLINE T mean(int64_t plane) const {
        return static_cast<const T *>(args.mean)[set_of(plane)];
    }
    DEVICE_INLINE T rstd(int64_t plane) const {
        return 1 / sqrt(static_cast<const T *>(args.variance)[set_of(plane)] + T(args.eps));
    }
    DEVICE_INLINE T weight(const void *weights, int64_t plane, T absent) const {
        return weights ? static_cast<const T *>(weights)[plane % args.channels] : absent;
    }
    DEVICE_INLINE plane_map<T> map_of(int64_t plane) const {
        return {mean(plane), rstd(plane) * weight(args.scale, plane, 1),
                weight(args.shift, plane, 0), args.relu};
    }
};

/* The sum of term(i) for i below the row's width. */
template <typename T, typename Term> DEVICE_INLINE T sum_along(const row &row, Term term) {
    T sum = 0;
    for (int64_t i = row.member; i < row.width; i += row.team)
        sum += term(i);
    return row.sum(sum);
}

/* The second pass takes out the first's rounding, which would swamp a small variance. */
template <typename T, typename Term> DEVICE_INLINE T mean_along(const row &row, Term term) {
    T rough = sum_along<T>(row, term) / T(row.width);
    return rough + sum_along<T>(row, [&](int64_t i) { return term(i) - rough; }) / T(row.width);
}

template <typename T> KERNEL measure_planes(IN_PLACE norm_job<T> job) {
    for_each_row(job.planes(), job.args.plane, [&](const row &plane) {
        const T *x = static_cast<const T *>(job.args.x) + plane.at(0);
        T mean = mean_along<T>(plane, [&](int64_t i) { return x[i]; });
        T squares = sum_along<T>(plane, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); });
        if (plane.member == 0)
            job.of_plane[plane.index] = {mean, squares};
    });
}

template <typename T> KERNEL measure_sets(IN_PLACE norm_job<T> job) {
    for_each_row(job.sets.count, job.sets.members, [&](const row &set) {
        auto of = [&](int64_t i) { return job.of_plane[member_plane(job.sets, set.index, i)]; };
        T mean = mean_along<T>(set, [&](int64_t i) { return of(i).first; });
        T variances = sum_along<T>(set, [&](int64_t i) {
            return of(i).second / T(job.args.plane) + (of(i).first - mean) * (of(i).first - mean);
        });
        if (set.member == 0) {
            static_cast<T *>(job.args.mean)[set.index] = mean;
            static_cast<T *>(job.args.variance)[set.index] = variances / T(set.width);
        }
    });
}

template <typename T> KERNEL normalise(IN_PLACE norm_job<T> job) {
    for_each_row(job.planes(), job.args.plane, [&](const row &plane) {
        plane_map<T> map = job.map_of(plane.index);
        plane.for_each_pack([&](int64_t column, int size) {
            pack<T> x = load<T>(job.args.x, plane.at(column), size);
            FOR_EACH_IN_PACK (i)
                x.at[i] = map.output(x.at[i]);
            store(job.args.y, plane.at(column), size, x);
        });
    });
}

template <typename T> KERNEL weigh_planes(IN_PLACE norm_job<T> job) {
    for_each_row(job.planes(), job.args.plane, [&](const row &plane) {
        plane_map<T> map = job.map_of(plane.index);
        T mean = map.mean, plain = 0, product = 0;
        plane.for_each_pack([&](int64_t column, int size) {
            pack<T> x = load<T>(job.args.x, plane.at(column), size, mean);
            pack<T> dy = load<T>(job.args.dy, plane.at(column), size);
            FOR_EACH_IN_PACK (i) {
                T gradient = map.affine_gradient(x.at[i], dy.at[i]);
                plain += gradient;
                product += gradient * (x.at[i] - mean);
            }
        });
        moments<T> sums = {plane.sum(plain), plane.sum(product) * job.rstd(plane.index)};
        if (plane.member == 0)
            job.of_plane[plane.index] = sums;
    });
}

/* Sums the moments of a set's planes, each times its channel's entry in `weights`, if any. */
template <typename T>
DEVICE_INLINE moments<T> sum_planes(const norm_job<T> &job, const plane_sets &sets, const row &set,
                                    const void *weights) {
    moments<T> sums = {0, 0};
    for (int64_t i = set.member; i < set.width; i += set.team) {
        int64_t plane = member_plane(sets, set.index, i);
        T weight = job.weight(weights, plane, 1);
        sums.first += job.of_plane[plane].first * weight;
        sums.second += job.of_plane[plane].second * weight;
    }
    return {set.sum(sums.first), set.sum(sums.second)};
}

template <typename T> KERNEL weigh_sets(IN_PLACE norm_job<T> job) {
    for_each_row(job.sets.count, job.sets.members, [&](const row &set) {
        moments<T> sums = sum_planes(job, job.sets, set, job.args.scale);
        T count = T(set.width * job.args.plane);
        if (set.member == 0)
            job.of_set[set.index] = {sums.first / count, sums.second / count};
    });
}

template <typename T> KERNEL add_weight_gradients(IN_PLACE norm_job<T> job) {
    const plane_sets by_channel = {job.args.channels, job.args.batch, 1, job.args.channels};
    for_each_row(by_channel.count, by_channel.members, [&](const row &channel) {
        moments<T> sums = sum_planes(job, by_channel, channel, nullptr);
        if (channel.member == 0 && job.args.dshift)
            static_cast<T *>(job.args.dshift)[channel.index] += sums.first;
        if (channel.member == 0 && job.args.dscale)
            static_cast<T *>(job.args.dscale)[channel.index] += sums.second;
    });
}

template <typename T> KERNEL write_input_gradient(IN_PLACE norm_job<T> job) {
    for_each_row(job.planes(), job.args.plane, [&](const row &plane) {
        plane_map<T> map = job.map_of(plane.index);
        T mean = map.mean, rstd = job.rstd(plane.index);
        T scale = job.weight(job.args.scale, plane.index, 1);
        moments<T> through = job.of_set[job.set_of(plane.index)];
        plane.for_each_pack([&](int64_t column, int size) {
            pack<T> x = load<T>(job.args.x, plane.at(column), size);
            pack<T> dy = load<T>(job.args.dy, plane.at(column), size);
            FOR_EACH_IN_PACK (i) {
                T shared = through.first + (x.at[i] - mean) * rstd * through.second;
                T gradient = map.affine_gradient(x.at[i], dy.at[i]);
                dy.at[i] = rstd * (gradient * scale - (job.args.fixed ? 0 : shared));
            }
            store(job.args.dx, plane.at(column), size, dy);
        });
    });
}

template <typename T> norm_job<T> job_of(const channel_norm_args &args, scratch_layout &scratch) {
    norm_job<T> job = {args, plane_sets_of(&args), nullptr, nullptr};
    job.of_plane = scratch.take<moments<T>>(job.planes());
    job.of_set = scratch.take<moments<T>>(job.sets.count);
    return job;
}

template <typename T>
void forward(gpu *gpu, const channel_norm_args &args, scratch_layout scratch) {
    norm_job<T> job = job_of<T>(args, scratch);
    grid by_plane = grid_of_rows(gpu, job.planes(), args.plane);
    if (!args.fixed) {
        launch(gpu, &measure_planes<T>, by_plane, job);
        launch(gpu, &measure_sets<T>, grid_of_rows(gpu, job.sets.count, job.sets.members), job);
    }
    launch(gpu, &normalise<T>, by_plane, job);
}

template <typename T>
void backward(gpu *gpu, const channel_norm_args &args, scratch_layout scratch) {
    norm_job<T> job = job_of<T>(args, scratch);
    grid by_plane = grid_of_rows(gpu, job.planes(), args.plane);
    launch(gpu, &weigh_planes<T>, by_plane, job);
    if (args.dscale || args.dshift)
        launch(gpu, &add_weight_gradients<T>, grid_of_rows(gpu, args.channels, args.batch), job);
    if (args.dx) {
        launch(gpu, &weigh_sets<T>, grid_of_rows(gpu, job.sets.count, job.sets.members), job);
        launch(gpu, &write_input_gradient<T>, by_plane, job);
    }
}

} // namespace

void run_channel_norm(gpu *gpu, const channel_norm_args &args, void *scratch) {
    FOR_FLOAT(forward, args.dtype)(gpu, args, {scratch});
}

void run_channel_norm_backward(gpu *gpu, const channel_norm_args &args, void *scratch) {
    FOR_FLOAT(backward, args.dtype)(gpu, args, {scratch});
}

} // namespace neap_cuda
