/* Reference attention. It recomputes each score where it needs it, and so holds none. */
#include "backends/kernels/math/philox.h"
#include "backends/reference/reference.h"

struct head {
    const struct attention_args *args;
    int64_t batch, index;
};

struct row {
    void *data;
    int64_t offset;
};

static struct row query_row(struct head head, const struct heads *of, int64_t i) {
    return (struct row){of->data, head.batch * of->batch_stride + head.index * of->head_stride +
                                      i * of->step_stride};
}

static struct row key_row(struct head head, const struct heads *of, int64_t j) {
    head.index /= head.args->heads / head.args->key_heads;
    return query_row(head, of, j);
}

static double dot(const struct attention_args *args, struct row a, struct row b) {
    double sum = 0;
    for (int64_t d = 0; d < args->width; d++)
        sum += load_real(args->dtype, a.data, a.offset + d) *
               load_real(args->dtype, b.data, b.offset + d);
    return sum;
}

static void clear_row(const struct attention_args *args, struct row to) {
    for (int64_t d = 0; d < args->width; d++)
        store_real(args->dtype, to.data, to.offset + d, 0);
}

/* to += factor * from */
static void add_row(const struct attention_args *args, struct row to, double factor,
                    struct row from) {
    for (int64_t d = 0; d < args->width; d++)
        add_real(args->dtype, to.data, to.offset + d,
                 factor * load_real(args->dtype, from.data, from.offset + d));
}

static double bias(struct head head, int64_t i, int64_t j) {
    const struct score_terms *terms = &head.args->bias;
    int64_t offset = score_offset(terms, head.batch, head.index, i, j);
    return terms->data ? load_real(head.args->dtype, terms->data, offset) : 0;
}

static bool sees(struct head head, int64_t i, int64_t j) {
    const struct attention_args *args = head.args;
    if (j - i < args->lowest || j - i > args->highest || bias(head, i, j) == -INFINITY)
        return false;
    if (args->positions && j < first_key_in_sight(args, head.batch, i))
        return false;
    return !args->key_mask || load_integer(NEAP_BOOL, args->key_mask, head.batch * args->keys + j);
}

static double score(struct head head, int64_t i, int64_t j) {
    const struct attention_args *args = head.args;
    double product = dot(args, query_row(head, &args->query, i), key_row(head, &args->key, j));
    double sum = args->scale * product + bias(head, i, j);
    return args->dtype == NEAP_F32 ? (float)sum : sum; /* so that the stored maximum is exact */
}

static double dropout_factor(struct head head, int64_t i, int64_t j) {
    const struct weight_dropout *dropout = &head.args->dropout;
    if (dropout->threshold == 0)
        return 1;
    uint64_t word = dropout_word(head.args, head.batch, head.index, i, j);
    return random_word(dropout->key, word) < dropout->threshold ? 0 : dropout->scale;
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
    double log_sum = sum == 0 ? 0 : log(sum);
    store_real(args->dtype, args->maxima, log_sum_offset(head, i), sum == 0 ? 0 : largest);
    store_real(args->dtype, args->log_sums, log_sum_offset(head, i), log_sum);

    struct row out = query_row(head, &args->out, i);
    clear_row(args, out);
    for (int64_t j = 0; j < args->keys; j++)
        if (sees(head, i, j))
            add_row(args, out,
                    dropout_factor(head, i, j) * exp(score(head, i, j) - largest - log_sum),
                    key_row(head, &args->value, j));
}

static struct head head_at(const struct attention_args *args, int64_t number) {
    return (struct head){args, number / args->heads, number % args->heads};
}

void reference_attention(struct device *device, const struct attention_args *args, void *scratch) {
    for (int64_t h = 0; h < args->batch * args->heads; h++)
        for (int64_t i = 0; i < args->queries; i++)
            attend(head_at(args, h), i);
}

static void attend_backward(struct head head, int64_t i) {
    const struct attention_args *args = head.args;
    struct row query = query_row(head, &args->query, i), dout = query_row(head, &args->dout, i);
    struct row dquery = query_row(head, &args->dquery, i);
    double largest = load_real(args->dtype, args->maxima, log_sum_offset(head, i));
    double log_sum = load_real(args->dtype, args->log_sums, log_sum_offset(head, i));
    double mean_dweight = dot(args, dout, query_row(head, &args->out, i));
    clear_row(args, dquery);
    for (int64_t j = 0; j < args->keys; j++) {
        if (!sees(head, i, j))
            continue;
        double weight = exp(score(head, i, j) - largest - log_sum),
               factor = dropout_factor(head, i, j);
        double dweight = factor * dot(args, dout, key_row(head, &args->value, j));
        double dscore = weight * (dweight - mean_dweight);
        add_row(args, key_row(head, &args->dvalue, j), factor * weight, dout);
        add_row(args, dquery, args->scale * dscore, key_row(head, &args->key, j));
        add_row(args, key_row(head, &args->dkey, j), args->scale * dscore, query);
        if (args->dbias.data)
            add_real(args->dtype, args->dbias.data,
                     score_offset(&args->dbias, head.batch, head.index, i, j), dscore);
    }
}

void reference_attention_backward(struct device *device, const struct attention_args *args,
                                  void *scratch) {
    for (int64_t h = 0; h < args->batch * args->heads; h += args->heads / args->key_heads) {
        for (int64_t j = 0; j < args->keys; j++) {
            clear_row(args, key_row(head_at(args, h), &args->dkey, j));
            clear_row(args, key_row(head_at(args, h), &args->dvalue, j));
        }
    }
    for (int64_t h = 0; h < args->batch * args->heads; h++)
        for (int64_t i = 0; i < args->queries; i++)
            attend_backward(head_at(args, h), i);
}
