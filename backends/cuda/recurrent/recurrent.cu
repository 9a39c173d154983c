/* LSTM and GRU: cuDNN where it can do the segment, and our own cells where it cannot.
 *
 * cuDNN gets copies of everything, made by one kernel before it and one after. That puts the
 * weights in its layout, turns time around for the reverse direction, and keeps addresses from
 * choosing the code that runs. */
#include "backends/cuda/common/kernel.cuh"
#include "backends/cuda/libraries/dnn_recurrent.h"
#include "backends/cuda/recurrent/cells.h"

namespace neap_cuda {
namespace {

/* to = from, or zeros for NULL, or to += from. Each has `count` elements. */
struct move {
    void *to;
    const void *from;
    int64_t count;
    int64_t reversed_run; /* unless 0, runs of this many elements go in the opposite order */
    bool adds;
};

struct moves {
    static constexpr int CAPACITY = 4 * LSTM_GATES + 4; /* the weights, two sequences and a state */
    move at[CAPACITY];
    int count;

    void add(const move &next) {
        if (next.to)
            at[count++] = next;
    }
};

/* An element is the same thread's in every move, so tied weights add in a fixed order. */
template <typename T> KERNEL move_kernel(IN_PLACE moves all) {
    for (int index = 0; index < all.count; index++) {
        const move &one = all.at[index];
        for_each_index(one.count, [&](int64_t i) {
            int64_t run = one.reversed_run;
            int64_t source = run ? one.count - run - i / run * run + i % run : i;
            T value = one.from ? static_cast<const T *>(one.from)[source] : 0;
            T &to = static_cast<T *>(one.to)[i];
            to = one.adds ? to + value : value;
        });
    }
}

void run_moves(gpu *gpu, neap_dtype dtype, const moves &all) {
    int64_t longest = 0;
    for (int index = 0; index < all.count; index++)
        longest = larger(longest, all.at[index].count);
    launch(gpu, FOR_FLOAT(move_kernel, dtype), grid_of_threads(gpu, longest), all);
}

void add_sequence(moves &all, const recurrent_args &args, void *to, const void *from,
                  int64_t width) {
    int64_t step = args.batch * width;
    all.add({to, from, args.steps * step, args.reverse ? step : 0, false});
}

using state = dnn_recurrent_buffers::state;

void add_state(moves &all, const recurrent_args &args, state to, state from) {
    all.add({to.h, from.h, args.batch * args.hidden, 0, false});
    all.add({to.c, from.c, args.batch * args.hidden, 0, false});
}

/* Calls use(ours, cuDNN's, count) for each gate's block of each of `arrays` that is not NULL. They
 * are in the order of neap_recurrent_weights. */
template <typename Use>
void for_each_block(const recurrent_args &args, const void *const (&arrays)[4],
                    const dnn_weight_blocks &blocks, Use use) {
    for (int array = 0; array < 4; array++) {
        int side = array % 2;
        bool is_bias = array >= 2;
        int64_t count = args.hidden * (is_bias ? 1 : side == 0 ? args.in : args.hidden);
        auto *ours = static_cast<char *>(const_cast<void *>(arrays[array]));
        for (int gate = 0; ours && gate < gate_count(args.cell); gate++)
            use(ours + size_t(gate * count) * element_bytes(args.dtype),
                (is_bias ? blocks.biases : blocks.matrices)[side][gate], count);
    }
}

void *take_elements(scratch_layout &from, const recurrent_args &args, int64_t count) {
    return from.take<char>(count * int64_t(element_bytes(args.dtype)));
}

void *take_sequence(scratch_layout &from, const recurrent_args &args, int64_t width) {
    return take_elements(from, args, args.steps * args.batch * width);
}

state take_state(scratch_layout &from, const recurrent_args &args) {
    return {take_elements(from, args, args.batch * args.hidden),
            args.cell == CELL_LSTM ? take_elements(from, args, args.batch * args.hidden) : nullptr};
}

/* Beside its own reserve, cuDNN's backward pass reads the output and the first state. */
void place_reserve(scratch_layout &reserve, const recurrent_args &args, const dnn_recurrence &plan,
                   dnn_recurrent_buffers &at) {
    at.y = take_sequence(reserve, args, args.hidden);
    at.first = take_state(reserve, args);
    at.reserve = reserve.take<char>(int64_t(plan.reserve_bytes));
}

dnn_recurrent_buffers place(scratch_layout &scratch, const recurrent_args &args,
                            const dnn_recurrence &plan, bool is_backward) {
    dnn_recurrent_buffers at = {};
    scratch_layout reserve = {args.reserve};
    place_reserve(reserve, args, plan, at);
    at.lengths = scratch.take<int32_t>(args.batch);
    at.x = take_sequence(scratch, args, args.in);
    at.weights = scratch.take<char>(int64_t(plan.weight_bytes));
    at.workspace = scratch.take<char>(int64_t(plan.workspace_bytes));
    if (!is_backward) {
        at.last = take_state(scratch, args);
        return at;
    }
    at.dx = take_sequence(scratch, args, args.in);
    at.dy = take_sequence(scratch, args, args.hidden);
    at.dfirst = take_state(scratch, args);
    at.dlast = take_state(scratch, args);
    void *dweights = scratch.take<char>(int64_t(plan.weight_bytes));
    if (args.dinput_weight || args.drecurrent_weight || args.dinput_bias || args.drecurrent_bias)
        at.dweights = dweights;
    return at;
}

void clear_weight_space(gpu *gpu, const dnn_recurrence &plan, void *space) {
    run_fill(gpu, {NEAP_U8, int64_t(plan.weight_bytes), 0, space}, nullptr);
}

/* Brings in what both passes need, along with the moves so far. */
void bring_in(gpu *gpu, const recurrent_args &args, const dnn_recurrence &plan,
              const dnn_recurrent_buffers &at, moves all) {
    run_fill(gpu, {NEAP_I32, args.batch, double(args.steps), at.lengths}, nullptr);
    clear_weight_space(gpu, plan, at.weights);
    add_sequence(all, args, at.x, args.x, args.in);
    for_each_block(args,
                   {args.input_weight, args.recurrent_weight, args.input_bias, args.recurrent_bias},
                   dnn_locate_weights(gpu, plan, at.weights),
                   [&](const void *ours, void *theirs, int64_t count) {
                       all.add({theirs, ours, count, 0, false});
                   });
    run_moves(gpu, args.dtype, all);
}

void forward(gpu *gpu, const recurrent_args &args, const dnn_recurrence &plan,
             scratch_layout scratch) {
    dnn_recurrent_buffers at = place(scratch, args, plan, false);
    moves in = {}, out = {};
    add_state(in, args, at.first, {args.h, args.c});
    bring_in(gpu, args, plan, at, in);
    dnn_recur(gpu, plan, at);
    add_state(out, args, {args.h, args.c}, at.last);
    add_sequence(out, args, args.y, at.y, args.hidden);
    run_moves(gpu, args.dtype, out);
}

void backward(gpu *gpu, const recurrent_args &args, const dnn_recurrence &plan,
              scratch_layout scratch) {
    dnn_recurrent_buffers at = place(scratch, args, plan, true);
    moves in = {}, out = {};
    add_state(in, args, at.dlast, {args.dh, args.dc});
    add_sequence(in, args, at.dy, args.dy, args.hidden);
    bring_in(gpu, args, plan, at, in);
    if (at.dweights) {
        clear_weight_space(gpu, plan, at.dweights);
        for_each_block(
            args,
            {args.dinput_weight, args.drecurrent_weight, args.dinput_bias, args.drecurrent_bias},
            dnn_locate_weights(gpu, plan, at.dweights),
            [&](void *ours, const void *theirs, int64_t count) {
                out.add({ours, theirs, count, 0, true});
            });
    }
    dnn_recur_backward(gpu, plan, at);
    add_state(out, args, {args.dh, args.dc}, at.dfirst);
    add_sequence(out, args, args.dx, at.dx, args.in);
    run_moves(gpu, args.dtype, out);
}

size_t scratch_for(const recurrent_args &args, const dnn_recurrence &plan, bool is_backward) {
    scratch_layout layout;
    place(layout, args, plan, is_backward);
    return layout.bytes;
}

size_t reserve_for(const recurrent_args &args, const dnn_recurrence &plan) {
    scratch_layout layout;
    dnn_recurrent_buffers at = {};
    place_reserve(layout, args, plan, at);
    return layout.bytes;
}

/* Planning is a cache that asks the library, and what goes wrong here stops the run that
 * follows. */
dnn_choice<dnn_recurrence> choose(const gpu *base, const recurrent_args &args) {
    auto *self = const_cast<gpu *>(base);
    if (args.mask) /* reading them there would stall the GPU and break a graph */
        return {nullptr, "cuDNN: it wants the lengths on the host"};
    if (!CALL(self, cudaSetDevice, self->ordinal))
        return {};
    dnn_choice<dnn_recurrence> choice = dnn_find_recurrence(self, args);
    if (choice.plan && (reserve_for(args, *choice.plan) > most_recurrent_reserve(&args) ||
                        scratch_for(args, *choice.plan, true) > most_recurrent_scratch(&args)))
        return {nullptr, DNN_TOO_GREEDY};
    return choice;
}

const dnn_recurrence *plan_to_run(gpu *gpu, const recurrent_args &args) {
    dnn_choice<dnn_recurrence> choice = choose(gpu, args);
    choice.note(gpu, args.dtype, args.precision);
    return choice.plan;
}

} // namespace

size_t recurrent_reserve(const gpu *gpu, const recurrent_args &args) {
    const dnn_recurrence *plan = choose(gpu, args).plan;
    return plan ? reserve_for(args, *plan) : cell_reserve_bytes(&args);
}

size_t recurrent_scratch(const gpu *gpu, const recurrent_args &args) {
    const dnn_recurrence *plan = choose(gpu, args).plan;
    return plan ? scratch_for(args, *plan, false) : cells_scratch(gpu, args);
}

size_t recurrent_backward_scratch(const gpu *gpu, const recurrent_args &args) {
    const dnn_recurrence *plan = choose(gpu, args).plan;
    return plan ? scratch_for(args, *plan, true) : cells_backward_scratch(gpu, args);
}

void run_recurrent(gpu *gpu, const recurrent_args &args, void *scratch) {
    if (const dnn_recurrence *plan = plan_to_run(gpu, args))
        forward(gpu, args, *plan, {scratch});
    else if (!has_failed(gpu))
        run_cells(gpu, args, scratch);
}

void run_recurrent_backward(gpu *gpu, const recurrent_args &args, void *scratch) {
    if (const dnn_recurrence *plan = plan_to_run(gpu, args))
        backward(gpu, args, *plan, {scratch});
    else if (!has_failed(gpu))
        run_cells_backward(gpu, args, scratch);
}

} // namespace neap_cuda
