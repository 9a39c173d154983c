/* Known values of the ops for graphs and linear algebra, and what they refuse. */
#include "tests/support/support.h"

#include <math.h>

TEST(systems, segments_gather_rows_and_leave_empty_ones_zero) {
    neap_tensor x = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2), -1, 2, 3, 4, -5, 2);
    neap_tensor indices = VECTOR(ctx, NEAP_I64, 2, 0, 2);
    EXPECT_VALUES(neap_segment_sum(x, indices, 3), 3, 4, 0, 0, -6, 4);
    EXPECT_VALUES(neap_segment_mean(x, indices, 3), 3, 4, 0, 0, -3, 2);
    x = neap_variable(x);
    neap_tensor maxima = neap_segment_max(x, indices, 3);
    EXPECT_VALUES(maxima, 3, 4, 0, 0, -1, 2);
    neap_backward(neap_sum(maxima));
    EXPECT_VALUES(neap_grad(x), 1, 0.5, 1, 1, 0, 0.5);
    EXPECT_REFUSED(neap_segment_sum(x, indices, 2), INDEX, "segment_sum got the index 2");
    EXPECT_REFUSED(neap_segment_max(x, x, 2), DTYPE, "indices");
}

TEST(systems, a_sparse_product_is_the_dense_one) {
    const int32_t rows[] = {2, 0, 2, 2}, columns[] = {1, 0, 0, 1};
    neap_sparse_matrix matrix = neap_make_sparse_matrix(ctx, 3, 2, rows, columns, 4);
    neap_tensor x = noise(ctx, NEAP_F32, NEAP_SHAPE(2, 37), 1);
    EXPECT_CLOSE(neap_sparse_matmul(matrix, VECTOR(ctx, NEAP_F32, 1, 2, 3, 4), x),
                 neap_matmul(TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2), 2, 0, 0, 0, 3, 5), x), 1e-6);
    EXPECT_REFUSED(neap_sparse_matmul(matrix, NEAP_NONE, neap_transpose(x, 0, 1)), SHAPE,
                   "[2, ..]");
    EXPECT_REFUSED(neap_make_sparse_matrix(ctx, 2, 2, rows, columns, 4), INDEX,
                   "entry 0 at (2, 1)");
}

TEST(systems, solutions_satisfy_their_systems) {
    neap_tensor a = noise(ctx, NEAP_F64, NEAP_SHAPE(2, 6, 6), 1),
                b = noise(ctx, NEAP_F64, NEAP_SHAPE(2, 6, 3), 2);
    EXPECT_CLOSE(neap_matmul(a, neap_solve(a, b)), b, 1e-10);
    EXPECT_CLOSE(neap_matmul(neap_inverse(a), neap_matmul(a, b)), b, 1e-10);
    EXPECT_CLOSE(neap_matmul(neap_triu(a, 0), neap_solve_triangular(a, b)), b, 1e-8);
    neap_tensor unit = neap_add(neap_tril(a, -1), neap_eye(ctx, NEAP_F64, 6));
    EXPECT_CLOSE(
        neap_matmul(unit, neap_solve_triangular(a, b, .lower = true, .unit_diagonal = true)), b,
        1e-10);
    EXPECT_VALUES(neap_diag(VECTOR(ctx, NEAP_I32, 1, 2)), 1, 0, 0, 2);
    EXPECT_VALUES(neap_diagonal(counting(ctx, NEAP_F32, NEAP_SHAPE(2, 2, 2))), 0, 3, 4, 7);
}

TEST(systems, determinants_have_their_signs_and_a_singular_matrix_has_no_inverse) {
    neap_tensor sign,
        a = TENSOR(ctx, NEAP_F32, NEAP_SHAPE(3, 2, 2), 0, 2, 3, 1, 1, 2, -3, 4, 1, 2, 2, 4);
    neap_tensor logs = neap_log_determinant(a, &sign);
    EXPECT_NEAR(neap_exp(logs), 1e-5, 6, 10, 0);
    EXPECT_VALUES(sign, -1, 1, 0);
    EXPECT_REFUSED(neap_inverse(a), ARGUMENT, "singular");
    EXPECT_REFUSED(neap_inverse(sign), SHAPE, "[.., n, n]");
    EXPECT_REFUSED(neap_solve(a, sign), SHAPE, "[3, 2, 2] and [3]");
}

/* 2I + ones has the eigenvalue n + 2 once, and 2 otherwise. */
TEST(systems, of_width_64_ignore_the_gap_between_their_rows) {
    for (int n = 61; n <= 64; n += 3) {
        neap_tensor twos = neap_full(ctx, NEAP_F64, NEAP_SHAPE(2, n), 2);
        neap_tensor a = neap_add_scalar(neap_diag(twos), 1);
        neap_tensor b = noise(ctx, NEAP_F64, NEAP_SHAPE(2, n, 3), 1);
        EXPECT_CLOSE(neap_matmul(a, neap_solve(a, b)), b, 1e-10);
        double expected = log(n + 2) + (n - 1) * M_LN2;
        EXPECT_NEAR(neap_log_determinant(a, NULL), 1e-10, expected, expected);
    }
}
