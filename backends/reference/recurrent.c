/* Reference LSTM and GRU. The rows of a batch never meet, so each runs through time on its own. */
#include "backends/reference/reference.h"

/* One row at one step. */
struct site {
    const struct recurrent_args *args;
    int64_t row, index; /* in the batch, and among the rows of x */
};

static struct site site_at(const struct recurrent_args *args, int64_t turn, int64_t row) {
    return (struct site){args, row, step_at(args, turn) * args->batch + row};
}

static bool is_skipped(struct site at) {
    return at.args->mask && !at.args->mask[at.index];
}

static int64_t gate_slot(struct site at, int gate, int64_t unit) {
    return cell_reserve_of(at.args).gates +
           (at.index * gate_count(at.args->cell) + gate) * at.args->hidden + unit;
}

static int64_t before_slot(struct site at, int64_t unit) {
    return cell_reserve_of(at.args).before + at.index * at.args->hidden + unit;
}

static int64_t extra_slot(struct site at, int64_t unit) {
    return cell_reserve_of(at.args).extra + at.index * at.args->hidden + unit;
}

static double recall(struct site at, int64_t slot) {
    return load_real(at.args->dtype, at.args->reserve, slot);
}

static double keep(struct site at, int64_t slot, double value) {
    store_real(at.args->dtype, at.args->reserve, slot, value);
    return value;
}

static double state(struct site at, const void *array, int64_t unit) {
    return load_real(at.args->dtype, array, at.row * at.args->hidden + unit);
}

static void set_state(struct site at, void *array, int64_t unit, double value) {
    store_real(at.args->dtype, array, at.row * at.args->hidden + unit, value);
}

/* An element of weight times `from`, plus bias, where `from` starts at `first`. */
static double affine(neap_dtype dtype, const void *weight, const void *bias, int64_t element,
                     const void *from, int64_t first, int64_t width) {
    double sum = bias ? load_real(dtype, bias, element) : 0;
    for (int64_t i = 0; i < width; i++)
        sum += load_real(dtype, weight, element * width + i) * load_real(dtype, from, first + i);
    return sum;
}

static double from_input(struct site at, int gate, int64_t unit) {
    const struct recurrent_args *args = at.args;
    return affine(args->dtype, args->input_weight, args->input_bias, gate * args->hidden + unit,
                  args->x, at.index * args->in, args->in);
}

static double from_state(struct site at, int gate, int64_t unit) {
    const struct recurrent_args *args = at.args;
    return affine(args->dtype, args->recurrent_weight, args->recurrent_bias,
                  gate * args->hidden + unit, args->reserve, before_slot(at, 0), args->hidden);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double open_gate(struct site at, int gate, int64_t unit, double (*function)(double)) {
    return keep(at, gate_slot(at, gate, unit),
                function(from_input(at, gate, unit) + from_state(at, gate, unit)));
}

static double lstm_unit(struct site at, int64_t unit) {
    double i = open_gate(at, LSTM_I, unit, sigmoid), f = open_gate(at, LSTM_F, unit, sigmoid);
    double g = open_gate(at, LSTM_G, unit, tanh), o = open_gate(at, LSTM_O, unit, sigmoid);
    double c = f * keep(at, extra_slot(at, unit), state(at, at.args->c, unit)) + i * g;
    set_state(at, at.args->c, unit, c);
    return o * tanh(c);
}

static double gru_unit(struct site at, int64_t unit) {
    double r = open_gate(at, GRU_R, unit, sigmoid), z = open_gate(at, GRU_Z, unit, sigmoid);
    double b = keep(at, extra_slot(at, unit), from_state(at, GRU_N, unit));
    double n = keep(at, gate_slot(at, GRU_N, unit), tanh(from_input(at, GRU_N, unit) + r * b));
    return n + z * (recall(at, before_slot(at, unit)) - n);
}

static void step(struct site at) {
    const struct recurrent_args *args = at.args;
    for (int64_t unit = 0; unit < args->hidden; unit++)
        keep(at, before_slot(at, unit), state(at, args->h, unit));
    for (int64_t unit = 0; unit < args->hidden; unit++) {
        double h = 0;
        if (!is_skipped(at)) {
            h = args->cell == CELL_LSTM ? lstm_unit(at, unit) : gru_unit(at, unit);
            set_state(at, args->h, unit, h);
        }
        if (args->y)
            store_real(args->dtype, args->y, at.index * args->hidden + unit, h);
    }
}

void reference_recurrent(struct device *device, const struct recurrent_args *args, void *scratch) {
    for (int64_t row = 0; row < args->batch; row++)
        for (int64_t turn = 0; turn < args->steps; turn++)
            step(site_at(args, turn, row));
}

/* These two return the part of h's gradient that does not pass through b. */
static double lstm_unit_backward(struct site at, int64_t unit, double dh) {
    double i = recall(at, gate_slot(at, LSTM_I, unit)), f = recall(at, gate_slot(at, LSTM_F, unit));
    double g = recall(at, gate_slot(at, LSTM_G, unit)), o = recall(at, gate_slot(at, LSTM_O, unit));
    double before = recall(at, extra_slot(at, unit)), squashed = tanh(f * before + i * g);
    double dc = state(at, at.args->dc, unit) + dh * o * (1 - squashed * squashed);
    keep(at, gate_slot(at, LSTM_I, unit), dc * g * i * (1 - i));
    keep(at, gate_slot(at, LSTM_F, unit), dc * before * f * (1 - f));
    keep(at, gate_slot(at, LSTM_G, unit), dc * i * (1 - g * g));
    keep(at, gate_slot(at, LSTM_O, unit), dh * squashed * o * (1 - o));
    set_state(at, at.args->dc, unit, dc * f);
    return 0;
}

static double gru_unit_backward(struct site at, int64_t unit, double dh) {
    double r = recall(at, gate_slot(at, GRU_R, unit)), z = recall(at, gate_slot(at, GRU_Z, unit));
    double n = recall(at, gate_slot(at, GRU_N, unit)), b = recall(at, extra_slot(at, unit));
    double da = keep(at, extra_slot(at, unit), dh * (1 - z) * (1 - n * n));
    keep(at, gate_slot(at, GRU_R, unit), da * b * r * (1 - r));
    keep(at, gate_slot(at, GRU_Z, unit),
         dh * (recall(at, before_slot(at, unit)) - n) * z * (1 - z));
    keep(at, gate_slot(at, GRU_N, unit), da * r);
    return dh * z;
}

/* One of the two affine maps. `dfrom`, `dweight` and `dbias` may be NULL. */
struct side {
    const void *weight, *from;
    void *dweight, *dbias, *dfrom;
    int64_t width, first, dfirst; /* where the row starts in `from` and in `dfrom` */
};

static void affine_backward(neap_dtype dtype, struct side side, int64_t element, double gradient) {
    if (side.dbias)
        add_real(dtype, side.dbias, element, gradient);
    for (int64_t i = 0; side.dweight && i < side.width; i++)
        add_real(dtype, side.dweight, element * side.width + i,
                 gradient * load_real(dtype, side.from, side.first + i));
    for (int64_t i = 0; side.dfrom && i < side.width; i++)
        add_real(dtype, side.dfrom, side.dfirst + i,
                 gradient * load_real(dtype, side.weight, element * side.width + i));
}

static void sides_backward(struct site at) {
    const struct recurrent_args *args = at.args;
    struct side input = {.weight = args->input_weight,
                         .from = args->x,
                         .dweight = args->dinput_weight,
                         .dbias = args->dinput_bias,
                         .dfrom = args->dx,
                         .width = args->in,
                         .first = at.index * args->in,
                         .dfirst = at.index * args->in};
    struct side recurrent = {.weight = args->recurrent_weight,
                             .from = args->reserve,
                             .dweight = args->drecurrent_weight,
                             .dbias = args->drecurrent_bias,
                             .dfrom = args->dh,
                             .width = args->hidden,
                             .first = before_slot(at, 0),
                             .dfirst = at.row * args->hidden};
    for (int gate = 0; gate < gate_count(args->cell); gate++) {
        for (int64_t unit = 0; unit < args->hidden; unit++) {
            double db = recall(at, gate_slot(at, gate, unit));
            bool differs = args->cell == CELL_GRU && gate == GRU_N;
            double da = differs ? recall(at, extra_slot(at, unit)) : db;
            affine_backward(args->dtype, input, gate * args->hidden + unit, da);
            affine_backward(args->dtype, recurrent, gate * args->hidden + unit, db);
        }
    }
}

static void step_backward(struct site at) {
    const struct recurrent_args *args = at.args;
    for (int64_t i = 0; args->dx && i < args->in; i++)
        store_real(args->dtype, args->dx, at.index * args->in + i, 0);
    if (is_skipped(at))
        return;
    for (int64_t unit = 0; unit < args->hidden; unit++) {
        double dh = state(at, args->dh, unit);
        if (args->dy)
            dh += load_real(args->dtype, args->dy, at.index * args->hidden + unit);
        set_state(at, args->dh, unit,
                  args->cell == CELL_LSTM ? lstm_unit_backward(at, unit, dh)
                                          : gru_unit_backward(at, unit, dh));
    }
    sides_backward(at);
}

void reference_recurrent_backward(struct device *device, const struct recurrent_args *args,
                                  void *scratch) {
    for (int64_t row = 0; row < args->batch; row++)
        for (int64_t turn = args->steps - 1; turn >= 0; turn--)
            step_backward(site_at(args, turn, row));
}

void reference_length_mask(struct device *device, const struct length_mask_args *args,
                           void *scratch) {
    for (int64_t row = 0; row < args->batch; row++) {
        int64_t length = load_integer(args->dtype, args->lengths, row);
        if (length < 0 || length > args->steps)
            fault_raise(args->fault, FAULT_LENGTH, length, args->steps);
        for (int64_t step = 0; step < args->steps; step++)
            args->mask[step * args->batch + row] = step < length;
    }
}
