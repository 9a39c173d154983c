/* neap predict, and neap evaluate for a RevNet. */
#include "evaluate.h"
#include "images/classifier.h"
#include "images/data.h"
#include "output/output.h"
#include "training/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct labelling {
    const neap_pictures *pictures;
    const char *const *classes;
    bool json;
};

static void print_name(const char *name, bool json) {
    (json ? neap_print_json_string : neap_print_text)(stdout, name, strlen(name));
}

static bool print_prediction(const neap_prediction *prediction, void *user) {
    const struct labelling *labelling = user;
    bool json = labelling->json;
    printf("%s", json ? "{\"path\": " : "");
    print_name(neap_picture_path(labelling->pictures, prediction->index), json);
    printf("%s", json ? ", \"label\": " : "\t");
    print_name(labelling->classes[prediction->label], json);
    if (json)
        print_json_number("probability", prediction->probability);
    else
        printf("\t%.4f", prediction->probability);
    return puts(json ? "}" : "") != EOF;
}

static neap_layer *load_net(neap_ctx *ctx, const struct classifier *classifier,
                            const struct settings *settings) {
    neap_layer *net = neap_revnet_with(neap_root(ctx), "net", &classifier->sizes);
    neap_load(net, settings->model);
    return net;
}

static int conclude(const neap_ctx *ctx) {
    if (!neap_error(ctx))
        return 0;
    return failure("%s%s", neap_message(ctx),
                   neap_error(ctx) == NEAP_ERROR_MEMORY ? "; try a smaller --batch" : "");
}

static int label_pictures(neap_ctx *ctx, struct classifier *classifier,
                          const struct settings *settings) {
    classifier->pictures.unchecked = classifier->pictures.height > 0;
    struct labelling labelling = {
        neap_list_pictures_with(ctx, (const char *const *)settings->operands,
                                settings->operand_count, &classifier->pictures),
        classifier->pictures.classes, settings->json};
    if (labelling.pictures && check_picture_size(labelling.pictures) != 0)
        return STATUS_FAILURE;
    neap_predict(load_net(ctx, classifier, settings), labelling.pictures, settings->batch,
                 print_prediction, &labelling);
    return conclude(ctx);
}

static int run_predict(neap_ctx *ctx, struct settings *settings) {
    struct classifier classifier;
    int status = read_classifier(ctx, settings->model, settings, &classifier);
    if (status == 0)
        status = label_pictures(ctx, &classifier, settings);
    free(classifier.numbers);
    return status;
}

static void print_class(const char *name, neap_score score, bool json) {
    double accuracy = (double)score.correct / (double)score.count;
    if (json) {
        printf("{\"label\": ");
        print_name(name, true);
        printf(", \"count\": %" PRId64 ", \"correct\": %" PRId64, score.count, score.correct);
        print_json_number("accuracy", accuracy);
        puts("}");
    } else {
        printf("%7.2f%% of %-7" PRId64 " ", 100 * accuracy, score.count);
        print_name(name, false);
        putchar('\n');
    }
}

static int score_pictures(neap_ctx *ctx, struct classifier *classifier,
                          const struct settings *settings) {
    classifier->pictures.validation = true;
    classifier->pictures.unchecked = classifier->pictures.height > 0;
    const neap_pictures *pictures =
        neap_open_pictures_with(ctx, settings->data, &classifier->pictures);
    if (!pictures || check_picture_size(pictures) != 0)
        return pictures ? STATUS_FAILURE : conclude(ctx);
    neap_score total = {0}, *scores = calloc((size_t)pictures->class_count, sizeof *scores);
    if (!scores)
        return failure("the host has no memory");
    neap_score_by_class(load_net(ctx, classifier, settings), pictures, settings->batch, scores);
    for (int64_t i = 0; i < pictures->class_count && !neap_error(ctx); i++) {
        if (scores[i].count > 0)
            print_class(pictures->classes[i], scores[i], settings->json);
        total = (neap_score){total.loss + scores[i].loss, total.correct + scores[i].correct,
                             total.count + scores[i].count};
    }
    if (!neap_error(ctx))
        print_total(total, "pictures", settings);
    free(scores);
    return conclude(ctx);
}

int evaluate_images(neap_ctx *ctx, struct settings *settings) {
    struct classifier classifier;
    int status = read_classifier(ctx, settings->model, settings, &classifier);
    if (status == 0)
        status = score_pictures(ctx, &classifier, settings);
    free(classifier.numbers);
    return status;
}

const struct command predict_command = {
    .verb = "predict",
    .operands = "PATH",
    .summary = "label pictures with a trained RevNet",
    .description = "Prints a line for each PNG or JPEG file, and for each one below a folder: its "
                   "path, its likeliest class and the probability of that. The classes' names and "
                   "the pictures' size come from the model's file.",
    .examples = "  neap predict --model pets.safetensors rex.jpg holiday/\n",
    .audience = FOR_PREDICT,
    .run = run_predict,
};
