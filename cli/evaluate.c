/* neap evaluate: finds out what kind of model a file holds, and prints its score. */
#include "evaluate.h"

#include "output/output.h"
#include "training/report.h"

#include <inttypes.h>
#include <string.h>

int64_t batch_or(const struct settings *settings, int64_t usual) {
    return settings->batch ? settings->batch : usual;
}

void print_total(neap_score score, const char *unit, const struct settings *settings) {
    if (settings->json) {
        printf("{\"done\": true, \"count\": %" PRId64, score.count);
        print_json_score(&score);
        puts("}");
    } else {
        print_score(&score);
        printf(", on %" PRId64 " %s\n", score.count, unit);
    }
}

int print_evaluation(neap_ctx *ctx, const neap_task *task, const struct settings *settings) {
    neap_run *run = neap_run_open(task, NULL);
    if (settings->budget)
        neap_plan_run(run, .find_least = false, .keep = true);
    neap_score score = neap_evaluate(run);
    if (neap_error(ctx))
        return failure("%s%s", neap_message(ctx),
                       neap_error(ctx) == NEAP_ERROR_MEMORY ? "; try a smaller --batch" : "");
    if (score.count == 0)
        return failure("%s: has nothing to score", settings->data);
    print_total(score, score.correct < 0 ? "pictures" : "predictions", settings);
    return 0;
}

/* PyTorch's files do not record their kind, but each has a tensor that the others lack. */
static const struct {
    const char *model, *tensor;
    int (*evaluate)(neap_ctx *ctx, struct settings *settings);
} kinds[] = {{"lm", "tokens.weight", evaluate_lm},
             {"seq2seq", "encoder.weight_ih_l0", evaluate_seq2seq},
             {"images", "1.f.0.weight", evaluate_images},
             {"flow", "steps.0.norm.bias", evaluate_flow}};

static int run_evaluate(neap_ctx *ctx, struct settings *settings) {
    if (neap_is_pretrained(settings->model))
        return evaluate_lm(ctx, settings);
    neap_file *file = neap_file_open(ctx, settings->model);
    if (!file)
        return failure("%s", neap_message(ctx));
    const char *model = neap_file_metadata(file, "model");
    int i = 0;
    while (i < COUNT_OF(kinds) && (model ? strcmp(model, kinds[i].model) != 0
                                         : !neap_file_find(file, kinds[i].tensor, NULL)))
        i++;
    neap_file_close(file);
    return i < COUNT_OF(kinds) ? kinds[i].evaluate(ctx, settings)
                               : failure("%s: holds no model that neap trains", settings->model);
}

const struct command evaluate_command = {
    .verb = "evaluate",
    .summary = "score a saved model on new data",
    .description = "Prints the model's loss and accuracy on all of --data, and for pictures those "
                   "of each class too. A set of pictures that has a validation part is scored on "
                   "that. The model's kind and sizes come from its file.",
    .examples = "  neap evaluate --model pets.safetensors --data new-pets\n"
                "  neap evaluate --model tuned --data chats.jsonl --json\n",
    .audience = FOR_EVALUATE,
    .run = run_evaluate,
};
