/* Reference attention. It recomputes each score where it needs it, and so holds none. */
#include "tensor/reference/reference.h"

struct head {
    const struct attention_args *args;
    int64_t batch, index;
};

static int64_t row_offset(struct head head, const struct heads *of, int64_t step) {
    return head.batch * of->batch_stride + head.index * of->head_stride + step * of->step_stride;
}

static double dot(struct head head, const struct heads *a, int64_t i, const struct heads *b,
                  int64_t j) {
    neap_dtype dtype = head.args->dtype;
    double sum = 0;
    for (int64_t d = 0; d < head.args->width; d++)
        sum += load_real(dtype, a->data, row_offset(head, a, i) + d) *
               load_real(dtype, b->data, row_offset(head, b, j) + d);
    return sum;
}

static void clear_row(struct head head, const struct heads *to, int64_t i) {
    for (int64_t d = 0; d < head.args->width; d++)
        store_real(head.args->dtype, to->data, row_offset(head, to, i) + d, 0);
}

/* to[i] += factor * from[j] */
static void add_row(struct head head, const struct heads *to, int64_t i, double factor,
                    const struct heads *from, int64_t j) {
    neap_dtype dtype = head.args->dtype;
    for (int64_t d = 0; d < head.args->width; d++)
        add_real(dtype, to->data, row_offset(head, to, i) + d,
                 factor * load_real(dtype, from->data, row_offset(head, from, j) + d));
}

static bool sees(struct head head, int64_t i, int64_t j) {
    const struct attention_args *args = head.args;
    if (args->causal && j > i + args->keys - args->queries)
        return false;
    return !args->key_mask || load_integer(NEAP_BOOL, args->key_mask, head.batch * args->keys + j);
}

static double score(struct head head, int64_t i, int64_t j) {
    return head.args->scale * dot(head, &head.args->query, i, &head.args->key, j);
}

static int64_t log_sum_offset(struct head head, int64_t i) {
    return (head.batch * head.args->heads + head.index) * head.args->queries + i;
}

static void attend(struct head head, int64_t i) {
    const struct attention_args *args = head.args;
    double largest = -INFINITY, sum = 0;
    for (int64_t j = 0; j < args->keys; j++)
        if (sees(head, i, j))
            largest = fmax(largest, score(head, i, j));
    for (int64_t j = 0; j < args->keys; j++)
        if (sees(head, i, j))
            sum += exp(score(head, i, j) - largest);
    double log_sum = sum == 0 ? 0 : largest + log(sum);
    store_real(args->dtype, args->log_sums, log_sum_offset(head, i), log_sum);

    clear_row(head, &args->out, i);
    for (int64_t j = 0; j < args->keys; j++)
        if (sees(head, i, j))
            add_row(head, &args->out, i, exp(score(head, i, j) - log_sum), &args->value, j);
}

void reference_attention(struct device *device, const struct attention_args *args, void *scratch) {
    for (int64_t h = 0; h < args->batch * args->heads; h++)
        for (int64_t i = 0; i < args->queries; i++)
            attend((struct head){args, h / args->heads, h % args->heads}, i);
}

static void attend_backward(struct head head, int64_t i) {
    const struct attention_args *args = head.args;
    double log_sum = load_real(args->dtype, args->log_sums, log_sum_offset(head, i));
    double mean_dweight = dot(head, &args->dout, i, &args->out, i);
    clear_row(head, &args->dquery, i);
    for (int64_t j = 0; j < args->keys; j++) {
        if (!sees(head, i, j))
            continue;
        double weight = exp(score(head, i, j) - log_sum);
        double dscore = weight * (dot(head, &args->dout, i, &args->value, j) - mean_dweight);
        add_row(head, &args->dvalue, j, weight, &args->dout, i);
        add_row(head, &args->dquery, i, args->scale * dscore, &args->key, j);
        add_row(head, &args->dkey, j, args->scale * dscore, &args->query, i);
    }
}

void reference_attention_backward(struct device *device, const struct attention_args *args,
                                  void *scratch) {
    for (int64_t h = 0; h < args->batch * args->heads; h++) {
        struct head head = {args, h / args->heads, h % args->heads};
        for (int64_t j = 0; j < args->keys; j++) {
            clear_row(head, &args->dkey, j);
            clear_row(head, &args->dvalue, j);
        }
        for (int64_t i = 0; i < args->queries; i++)
            attend_backward(head, i);
    }
}
