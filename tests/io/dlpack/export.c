/* Tensors lent to other libraries. The test reads them by importing them into another context. */
#include "tests/io/dlpack/producer.h"

#include <pthread.h>

/* Ends the loan. */
static struct values values_lent(DLManagedTensorVersioned *lent) {
    cr_assert_not_null(lent);
    neap_ctx *reader = OPEN(.budget = NEAP_MIB(4));
    struct values values = values_of(neap_from_dlpack(reader, lent));
    close_context(reader);
    return values;
}

TEST(export, describes_a_view_as_it_lies) {
    neap_tensor whole = counting(ctx, NEAP_F64, NEAP_SHAPE(3, 4));
    DLManagedTensorVersioned *lent =
        neap_to_dlpack(neap_transpose(neap_slice(whole, 1, 1, 3), 0, 1));
    const DLTensor *array = &lent->dl_tensor;
    cr_expect(lent->version.major == 1 && lent->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
    cr_expect(array->data == (double *)address_of(whole) + 1 && array->byte_offset == 0);
    cr_expect(array->ndim == 2 && array->shape[0] == 2 && array->shape[1] == 3);
    cr_expect(array->strides[0] == 1 && array->strides[1] == 4);
    cr_expect(array->dtype.code == kDLFloat && array->dtype.bits == 64 && array->dtype.lanes == 1);
    cr_expect(array->device.device_type == (test_device_is_host() ? kDLCPU : kDLCUDA));
    cr_expect_eq(neap_cuda_stream(ctx) == NULL, test_device_is_host());
    EXPECT_SAME_BITS(values_lent(lent), LIST(1, 5, 9, 2, 6, 10));
}

TEST(export, copies_when_asked_to_and_what_is_not_an_array) {
    neap_tensor x = VECTOR(ctx, NEAP_I32, 1, 2);
    DLManagedTensorVersioned *view = neap_to_dlpack(x), *copy = neap_to_dlpack(x, .copy = true);
    neap_assign(x, neap_scalar_like(x, 7));
    neap_synchronize(ctx);
    cr_expect_eq(copy->flags, DLPACK_FLAG_BITMASK_IS_COPIED);
    EXPECT_SAME_BITS(values_lent(view), LIST(7, 7));
    EXPECT_SAME_BITS(values_lent(copy), LIST(1, 2));

    neap_tensor rows =
        neap_sparse_rows(VECTOR(ctx, NEAP_I64, 1), TENSOR(ctx, NEAP_F32, NEAP_SHAPE(1, 1), 5), 3);
    EXPECT_SAME_BITS(values_lent(neap_to_dlpack(rows)), LIST(0, 5, 0));
    EXPECT_REFUSED(neap_to_dlpack(rows, .writable = true), ARGUMENT, "row-sparse");
    EXPECT_REFUSED(neap_to_dlpack(neap_broadcast(x, NEAP_SHAPE(2, 2)), .writable = true), ARGUMENT,
                   "broadcast");
}

TEST(export, counts_towards_the_budget_until_it_comes_back) {
    neap_ctx *small = OPEN(.budget = NEAP_MIB(4));
    neap_shape most = NEAP_SHAPE(NEAP_MIB(2.125));
    neap_tensor x = neap_from_array(small, NEAP_U8, most, scratch((size_t)most.dims[0]));
    DLManagedTensorVersioned *lent = neap_to_dlpack(x);
    neap_drop(x);
    neap_zeros(small, NEAP_U8, most);
    EXPECT_ERROR(small, NEAP_ERROR_MEMORY, "budget");
    lent->deleter(lent);
    neap_from_array(small, NEAP_U8, most, scratch((size_t)most.dims[0]));
    close_context(small);
}

TEST(export, outlives_its_context_even_when_passed_round_in_a_circle) {
    neap_ctx *lender = OPEN(.budget = NEAP_MIB(4));
    neap_tensor x = VECTOR(lender, NEAP_F32, 3, 4);
    DLManagedTensorVersioned *lent = neap_to_dlpack(neap_from_dlpack(lender, neap_to_dlpack(x)));
    close_context(lender);
    EXPECT_SAME_BITS(values_lent(lent), LIST(3, 4));
}

TEST(export, shows_work_that_was_still_queued_when_its_context_closed) {
    neap_ctx *lender = OPEN(.budget = NEAP_MIB(4));
    neap_tensor x = VECTOR(lender, NEAP_F32, 3, 4);
    DLManagedTensorVersioned *lent = neap_to_dlpack(x);
    neap_assign(x, neap_square(x));
    neap_close(lender);
    EXPECT_SAME_BITS(values_lent(lent), LIST(9, 16));
}

TEST(export, a_write_spoils_a_backward_pass_that_needs_the_old_values) {
    neap_tensor x = neap_variable(VECTOR(ctx, NEAP_F32, 3));
    neap_tensor loss = neap_square(x);
    values_lent(neap_to_dlpack(x));
    cr_expect_eq(neap_backward(loss), NEAP_OK);

    loss = neap_square(x);
    DLManagedTensorVersioned *lent = neap_to_dlpack(x, .writable = true);
    cr_expect_eq(lent->flags, 0);
    EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "overwritten");
    loss = neap_square(x);
    neap_mark_written(x);
    EXPECT_REFUSED(neap_backward(loss), ARGUMENT, "overwritten");
    lent->deleter(lent);
}

static void double_it(const neap_tensor *inputs, neap_tensor *outputs, void *lends) {
    outputs[0] = neap_mul_scalar(inputs[0], 2);
    if (lends)
        neap_to_dlpack(outputs[0]);
}

TEST(export, stays_in_place_while_a_capture_replays) {
    neap_capture *capture = neap_capture_forward(ctx, double_it, NULL);
    DLManagedTensorVersioned *lent[4];
    for (int i = 0; i < LENGTH(lent); i++) {
        neap_tensor x = neap_from_dlpack(ctx, &produce(NEAP_SHAPE(1), NULL, i)->managed), y;
        neap_replay(capture, &x, 1, &y, 1);
        lent[i] = neap_to_dlpack(y);
    }
    for (int i = 0; i < LENGTH(lent); i++)
        EXPECT_SAME_BITS(values_lent(lent[i]), LIST(2.0 * i));
}

TEST(export, is_refused_inside_a_capture_and_in_a_dry_run) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1), y;
    EXPECT_REFUSED(neap_replay(neap_capture_forward(ctx, double_it, ctx), &x, 1, &y, 1), ARGUMENT,
                   "to_dlpack cannot run inside a capture");
    neap_ctx *dry = OPEN(.dry = true);
    cr_expect_null(neap_to_dlpack(neap_scalar(dry, NEAP_F32, 1)));
    EXPECT_ERROR(dry, NEAP_ERROR_ARGUMENT, "dry run");
    close_context(dry);
}

enum { THREADS = 2, LOANS = 200 };

static void *return_loans(void *loans) {
    for (DLManagedTensor **lent = loans; lent < (DLManagedTensor **)loans + LOANS; lent++)
        (*lent)->deleter(*lent);
    return NULL;
}

TEST(export, comes_back_on_other_threads_while_the_context_works) {
    DLManagedTensor *loans[THREADS][LOANS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS * LOANS; i++) {
        neap_tensor x = neap_from_array(ctx, NEAP_I32, NEAP_SCALAR, &i);
        loans[i % THREADS][i / THREADS] = neap_to_dlpack_unversioned(x);
        neap_drop(x);
    }
    cr_assert_gt(neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS), 0);
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, return_loans, loans[i]), 0);
    for (int i = 0; i < LOANS; i++)
        neap_drop(neap_from_array(ctx, NEAP_I32, NEAP_SCALAR, &i));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    neap_synchronize(ctx);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_ACTIVATIONS), 0);
}
