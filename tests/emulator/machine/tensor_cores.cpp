/* A warp's matrix loads, stores and products, and the rules that they must keep. */
#include "tests/emulator/machine/machine.h"

namespace emulator {
namespace {

constexpr int SIDE = 16;

/* The programming guide wants strides of 16 bytes, and PTX of a lane's share: for sums, 32. */
constexpr size_t MATRIX_ALIGNMENT = 32, OPERAND_ROW_ALIGNMENT = 16, SUM_ROW_ALIGNMENT = 32;

int share_size(const matrix_share &share) {
    return share.rows * share.columns / int(WARP);
}

/* Which element of the matrix, counted along its rows, a lane holds. The factor is odd and the
 * matrix's size a power of two, so each has one holder. */
int position(const matrix_share &share, unsigned lane, int i) {
    return (int(lane) * share_size(share) + i) * 37 & (share.rows * share.columns - 1);
}

char *address(const matrix_place &place, const matrix_share &share, int i) {
    int at = position(share, threadIdx.x % WARP, i);
    size_t row = size_t(at / share.columns), column = size_t(at % share.columns);
    size_t offset = place.by_rows ? row * place.stride + column : column * place.stride + row;
    return static_cast<char *>(const_cast<void *>(place.first)) + offset * place.element_bytes;
}

void check_place(const matrix_place &place, const matrix_share &share, size_t row_alignment,
                 int line) {
    if (reinterpret_cast<uintptr_t>(place.first) % MATRIX_ALIGNMENT != 0)
        give_up("a matrix for tensor cores is not aligned to 32 bytes", line);
    if (place.stride * place.element_bytes % row_alignment != 0)
        give_up("the rows of a matrix for tensor cores are not aligned", line);
    if (place.stride < unsigned(place.by_rows ? share.columns : share.rows))
        give_up("the rows of a matrix for tensor cores overlap", line);
}

void check_agreement(void *const *parts, int line) {
    const auto &first = *static_cast<const matrix_place *>(parts[0]);
    for (unsigned lane = 1; lane < WARP; lane++) {
        const auto &own = *static_cast<const matrix_place *>(parts[lane]);
        if (own.first != first.first || own.stride != first.stride || own.by_rows != first.by_rows)
            give_up("the lanes of a warp name different matrices", line);
    }
}

float read_operand(const char *bytes, size_t size, int line) {
    float value = 0;
    memcpy(reinterpret_cast<char *>(&value) + sizeof value - size, bytes, size);
    if (!std::isnan(value) && value != to_tf32(value))
        give_up("an operand of tensor cores was not rounded to tf32", line);
    return value;
}

struct product {
    const matrix_share &left, &right;
    matrix_share sums;
};

void collect(float *matrix, const matrix_share &share, unsigned lane) {
    for (int i = 0; i < share_size(share); i++)
        matrix[position(share, lane, i)] = share.elements[i];
}

void multiply(void *const *parts, int line) {
    if (compute_capability() < 80)
        give_up("this GPU's tensor cores take neither bf16 nor tf32", line);
    float left[SIDE * SIDE], right[SIDE * SIDE];
    for (unsigned lane = 0; lane < WARP; lane++) {
        collect(left, static_cast<const product *>(parts[lane])->left, lane);
        collect(right, static_cast<const product *>(parts[lane])->right, lane);
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        auto &own = *static_cast<product *>(parts[lane]);
        int depth = own.left.columns;
        for (int i = 0; i < share_size(own.sums); i++) {
            int at = position(own.sums, lane, i);
            for (int first = 0; first < depth; first += TENSOR_CORE_GROUP) {
                double sum = own.sums.elements[i];
                for (int k = first; k < first + TENSOR_CORE_GROUP; k++)
                    sum += double(left[at / SIDE * depth + k]) * right[k * SIDE + at % SIDE];
                own.sums.elements[i] = toward_zero(sum);
            }
        }
    }
}

} // namespace

void load_matrix(matrix_share &to, matrix_place from, int line) {
    check_place(from, to, OPERAND_ROW_ALIGNMENT, line);
    for (int i = 0; i < share_size(to); i++)
        to.elements[i] = read_operand(address(from, to, i), from.element_bytes, line);
    meet_warp(check_agreement, &from, line);
}

void store_matrix(matrix_place to, const matrix_share &from, int line) {
    check_place(to, from, SUM_ROW_ALIGNMENT, line);
    meet_warp(check_agreement, &to, line);
    for (int i = 0; i < share_size(from); i++)
        memcpy(address(to, from, i), &from.elements[i], sizeof(float));
}

matrix_share multiply_matrices(const matrix_share &left, const matrix_share &right,
                               const matrix_share &sums, int line) {
    product own = {left, right, sums};
    meet_warp(multiply, &own, line);
    return own.sums;
}

} // namespace emulator
