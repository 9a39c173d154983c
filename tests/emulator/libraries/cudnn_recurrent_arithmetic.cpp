/* The stand-in's own LSTM and GRU, from the equations in cuDNN's manual. Like the real library it
 * reads each step's h from y, and its weight gradients from what the data gradients left behind. */
#include "tests/emulator/libraries/cudnn_recurrent.h"

#include "tests/emulator/libraries/summation.h"

namespace emulator {

size_t recurrence::bias_offset(int block) const {
    size_t offset = 1;
    for (int later = 2 * gates() - 1; later > block; later--)
        offset += size_t(hidden) * (width_of(later) + 1) + 5;
    return offset;
}

namespace {

using values = std::vector<double>;

/* Device memory of the recurrence's type. */
struct array {
    const void *data;
    bool is_double;

    double operator[](size_t i) const {
        if (!data)
            return 0;
        return is_double ? static_cast<const double *>(data)[i]
                         : static_cast<const float *>(data)[i];
    }
    void set(size_t i, double value) const {
        if (data && is_double)
            static_cast<double *>(const_cast<void *>(data))[i] = value;
        else if (data)
            static_cast<float *>(const_cast<void *>(data))[i] = float(value);
    }
    values read(size_t first, size_t count) const {
        values all(count);
        for (size_t i = 0; i < count; i++)
            all[i] = (*this)[first + i];
        return all;
    }
    void write(size_t first, const values &all) const {
        for (size_t i = 0; i < all.size(); i++)
            set(first + i, all[i]);
    }
};

/* One row of the batch at one step. */
struct step {
    const recurrence &given;
    const recurrent_operands &at;
    size_t time, row;

    array of(const void *data) const {
        return {data, given.type == CUDNN_DATA_DOUBLE};
    }
    size_t place(size_t when, int width) const {
        return (when * given.batch + row) * width;
    }
    size_t kept_place(size_t when, size_t unit) const {
        return (place(when, given.hidden) + unit) * recurrence::KEPT;
    }
    values input() const {
        return of(at.x).read(place(time, given.in), given.in);
    }
    values h_before() const {
        return time ? of(at.y).read(place(time - 1, given.hidden), given.hidden)
                    : of(at.hx).read(place(0, given.hidden), given.hidden);
    }
    double c_before(size_t unit) const {
        return time ? of(at.kept)[kept_place(time - 1, unit) + 4]
                    : of(at.cx)[place(0, given.hidden) + unit];
    }
    summation order() const {
        return {{given.batch, given.in, given.hidden}, given.rounds_to_tf32};
    }
    double rounded(double value) const {
        return given.type == CUDNN_DATA_DOUBLE ? value : float(value);
    }
    void add_product(double &sum, double a, double b) const {
        summation how = order();
        sum = how.on_tensor_cores
                  ? toward_zero(sum + double(how.tf32(float(a))) * how.tf32(float(b)))
                  : rounded(sum + a * b);
    }
    size_t matrix_row(int block, size_t unit) const {
        return given.matrix_offset(block) + unit * given.width_of(block);
    }
    double linear(int block, size_t unit, const values &from) const {
        double sum = given.has_biases ? of(at.weights)[given.bias_offset(block) + unit] : 0,
               part = 0;
        size_t first = matrix_row(block, unit);
        order().visit(
            int64_t(from.size()),
            [&](size_t i) { add_product(part, of(at.weights)[first + i], from[i]); },
            [&] { sum = rounded(sum + std::exchange(part, 0)); });
        return sum;
    }
    /* Once the data gradients are done. Only a GRU's last block differs from its input side. */
    double gradient(int block, size_t unit) const {
        bool is_apart = !given.is_lstm && block == 5;
        return of(at.kept)[kept_place(time, unit) + (is_apart ? 3 : block % given.gates())];
    }
};

double logistic(double x) {
    return 0.5 + 0.5 * std::tanh(0.5 * x);
}

/* An LSTM keeps i, f, g, o and the new c. A GRU keeps r, z, n and n's recurrent term. */
void advance(const step &now) {
    values x = now.input(), h = now.h_before(), next(h.size());
    int gates = now.given.gates();
    for (size_t unit = 0; unit < h.size(); unit++) {
        auto both = [&](int gate) {
            return now.linear(gate, unit, x) + now.linear(gates + gate, unit, h);
        };
        values v = {logistic(both(0)), logistic(both(1)), 0, 0, 0};
        if (now.given.is_lstm) {
            v[2] = std::tanh(both(2));
            v[3] = logistic(both(3));
            v[4] = v[1] * now.c_before(unit) + v[0] * v[2];
            next[unit] = v[3] * std::tanh(v[4]);
        } else {
            v[3] = now.linear(5, unit, h);
            v[2] = std::tanh(now.linear(2, unit, x) + v[0] * v[3]);
            next[unit] = (1 - v[1]) * v[2] + v[1] * h[unit];
        }
        now.of(now.at.kept).write(now.kept_place(now.time, unit), v);
    }
    now.of(now.at.y).write(now.place(now.time, now.given.hidden), next);
}

void differentiate_cells(const step &now, values &dh, values &dc) {
    values h = now.h_before();
    for (size_t unit = 0; unit < h.size(); unit++) {
        values v = now.of(now.at.kept).read(now.kept_place(now.time, unit), recurrence::KEPT), d;
        double total = dh[unit] + now.of(now.at.dy)[now.place(now.time, now.given.hidden) + unit];
        auto slope = [&](int gate) {
            return gate == 2 ? 1 - v[2] * v[2] : v[gate] * (1 - v[gate]);
        };
        if (now.given.is_lstm) {
            double cell = dc[unit] + total * v[3] / std::pow(std::cosh(v[4]), 2);
            d = {cell * v[2] * slope(0), cell * now.c_before(unit) * slope(1),
                 cell * v[0] * slope(2), total * std::tanh(v[4]) * slope(3)};
            dc[unit] = cell * v[1];
            dh[unit] = 0;
        } else {
            double candidate = total * (1 - v[1]) * slope(2);
            d = {candidate * v[3] * slope(0), total * (h[unit] - v[2]) * slope(1), candidate,
                 candidate * v[0]};
            dh[unit] = total * v[1];
        }
        now.of(now.at.kept).write(now.kept_place(now.time, unit), d);
    }
}

void retreat(const step &now, values &dh, values &dc) {
    differentiate_cells(now, dh, dc);
    values dx(now.given.in);
    for (int block = 0; block < 2 * now.given.gates(); block++) {
        values &sums = block < now.given.gates() ? dx : dh;
        for (size_t unit = 0; unit < dh.size(); unit++) {
            double gradient = now.gradient(block, unit);
            size_t first = now.matrix_row(block, unit);
            for (size_t i = 0; i < sums.size(); i++)
                now.add_product(sums[i], now.of(now.at.weights)[first + i], gradient);
        }
    }
    now.of(now.at.dx).write(now.place(now.time, now.given.in), dx);
}

void add_weight_gradients(const step &now, values &sums) {
    values x = now.input(), h = now.h_before();
    for (int block = 0; block < 2 * now.given.gates(); block++) {
        const values &from = block < now.given.gates() ? x : h;
        for (size_t unit = 0; unit < h.size(); unit++) {
            double gradient = now.gradient(block, unit);
            size_t first = now.matrix_row(block, unit);
            for (size_t i = 0; i < from.size(); i++)
                now.add_product(sums[first + i], from[i], gradient);
            double &bias = sums[now.given.bias_offset(block) + unit];
            bias = now.rounded(bias + (now.given.has_biases ? gradient : 0));
        }
    }
}

} // namespace

void recur_forward(const recurrence &given, const recurrent_operands &at) {
    for (step now = {given, at, 0, 0}; now.row < size_t(given.batch); now.row++) {
        for (now.time = 0; now.time < size_t(given.steps); now.time++)
            advance(now);
        size_t first = now.place(0, given.hidden);
        now.of(at.hy).write(first, now.h_before());
        for (size_t unit = 0; given.is_lstm && unit < size_t(given.hidden); unit++)
            now.of(at.cy).set(first + unit, now.c_before(unit));
    }
}

void recur_backward_data(const recurrence &given, const recurrent_operands &at) {
    for (step now = {given, at, 0, 0}; now.row < size_t(given.batch); now.row++) {
        size_t first = now.place(0, given.hidden);
        values dh = now.of(at.dhy).read(first, given.hidden);
        values dc = now.of(at.dcy).read(first, given.hidden);
        for (now.time = given.steps; now.time-- > 0;)
            retreat(now, dh, dc);
        now.of(at.dhx).write(first, dh);
        now.of(at.dcx).write(first, dc);
    }
}

void recur_backward_weights(const recurrence &given, const recurrent_operands &at) {
    step now = {given, at, 0, 0};
    values sums = now.of(at.dweights).read(0, given.bias_offset(-1));
    for (; now.time < size_t(given.steps); now.time++)
        for (now.row = 0; now.row < size_t(given.batch); now.row++)
            add_weight_gradients(now, sums);
    now.of(at.dweights).write(0, sums);
}

} // namespace emulator
