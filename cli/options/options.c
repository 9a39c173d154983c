/* Every option of every command. A new one is a row here and a field in struct settings. */
#include "options/options.h"

#include <neap.h>

#define MAX_STEPS INT64_C(1000000000000)
#define MAX_COUNT INT64_C(1000000000)

static const char *const optimizers[] = {"adamw", "adam", "sgd", "rmsprop", "adafactor", NULL};
static const char *const state_formats[] = {"f32", "bf16", "int8", NULL};
static const char *const precisions[] = {"f32", "tf32", "bf16", NULL};
static const char *const schedules[] = {"constant", "cosine", NULL};
static const char *const formats[] = {"f32",  "f16",  "bf16", "q8_0", "q4_0", "q4_1",
                                      "q5_0", "q5_1", "q4_k", "q5_k", "q6_k", NULL};
static const char *const cells[] = {"lstm", "gru", NULL};
static const char *const policies[] = {"auto", "store", "recompute", "reverse", NULL};

#define FIELD(field, option_kind) .offset = offsetof(struct settings, field), .kind = (option_kind)
#define COUNT(field, low, high) FIELD(field, OPTION_COUNT), .least = (low), .most = (high)
#define CHOICE(field, list) FIELD(field, OPTION_CHOICE), .choices = (list)
#define UNDER(title, who) .heading = (title), .audience = (who)
#define FIXED .on_resume = RESUME_FIXES
#define REMEMBERED .on_resume = RESUME_MAY_CHANGE
#define ROUNDS .on_resume = RESUME_WARNS

/* In the order of help, so rows with one heading stay together. */
const struct option option_table[] = {
    {"data", "PATH", FIELD(data, OPTION_NAME),
     UNDER("Files", FOR_TRAIN | FOR_TOKENIZE | FOR_EVALUATE), .required_by = FOR_ALL,
     .help =
         "for images a folder with a subfolder for each class, or NPY or IDX files; for seq2seq "
         "a file of pairs; and for lm any text, conversations in JSON, token ids in an NPY "
         "file, or - for standard input"},
    {"val-data", "PATH", FIELD(val_data, OPTION_NAME), UNDER("Files", FOR_TRAIN), REMEMBERED,
     .help = "data of the same kind to validate on, in place of a part of --data"},
    {"size", "N", COUNT(size, NEAP_REVNET_LEAST_SIDE, NEAP_MAX_PICTURE_SIDE),
     UNDER("Files", FOR_PICTURES | FOR_INFER), FIXED,
     .help = "scale and crop pictures to N by N (default: the model's size, or their own if they "
             "share one of at most 128, or 64)"},
    {"pairs", "N", COUNT(pairs, 1, MAX_COUNT), UNDER("Files", FOR_SEQ2SEQ), FIXED,
     .fallback = "10000", .help = "the most pairs to take from the start of the file"},
    {"skip-lines", "N", COUNT(skip_lines, 0, MAX_COUNT), UNDER("Files", FOR_SEQ2SEQ | FOR_EVALUATE),
     FIXED, .fallback = "0", .help = "pass over the file's first lines, such as a header row"},
    {"no-header", NULL, FIELD(no_header, OPTION_FLAG), UNDER("Files", FOR_SEQ2SEQ | FOR_EVALUATE),
     .help = "take the first row as a pair, though it looks like a header"},
    {"columns", "A,B", FIELD(columns, OPTION_NAME), UNDER("Files", FOR_SEQ2SEQ | FOR_EVALUATE),
     FIXED,
     .help = "the source's and the target's, by number or by name in the header (default: 1,2)"},
    {"init", "FILE", FIELD(init, OPTION_NAME), UNDER("Files", FOR_TRAIN),
     .help = "start from these safetensors weights, or for lm from a Hugging Face folder or a GGUF "
             "file; they also give the sizes that you leave out"},
    {"save", "FILE", FIELD(save, OPTION_NAME), UNDER("Files", FOR_TRAIN),
     .help = "write the weights, the optimizer and the progress here, as safetensors or for a "
             "pretrained model as a folder: at the end, and when a signal or a closed output stops "
             "the run"},
    {"save-every", "N", COUNT(save_every, 1, MAX_STEPS), UNDER("Files", FOR_TRAIN),
     .help = "also write --save after every N steps"},
    {"keep-best", "FILE", FIELD(keep_best, OPTION_NAME), UNDER("Files", FOR_TRAIN), REMEMBERED,
     .help = "write the state with the least validation loss here, as --save would"},
    {"out", "FILE", FIELD(out, OPTION_NAME), UNDER("Files", FOR_EXPORT | FOR_SAMPLE),
     .required_by = FOR_EXPORT,
     .help = "the GGUF file to write, or the PNG file of a flow's samples (default: samples.png)"},
    {"overwrite", NULL, FIELD(overwrite, OPTION_FLAG),
     UNDER("Files", FOR_TRAIN | FOR_EXPORT | FOR_SAMPLE),
     .help = "let an output replace a file other than the run that is being resumed"},
    {"resume", "FILE", FIELD(resume, OPTION_NAME), UNDER("Files", FOR_TRAIN),
     .help = "go on from what --save wrote, and by default save there again; it gives the options "
             "that you leave out, but for --data and those that change only speed and memory"},
    {"log", "DIR", FIELD(log, OPTION_NAME), UNDER("Files", FOR_TRAIN),
     .help = "write the run's curves here, for TensorBoard and as the page " NEAP_LOGGER_PAGE_NAME},
    {"trace", "FILE", FIELD(trace, OPTION_NAME), UNDER("Files", FOR_TRAIN),
     .help = "write the ops and the memory of the first three steps here, for ui.perfetto.dev"},

    {"model", "FILE", FIELD(model, OPTION_NAME),
     UNDER("Model", FOR_GENERATE | FOR_TOKENIZE | FOR_EXPORT | FOR_INFER), .required_by = FOR_ALL,
     .help = "what neap train saved, safetensors weights, or a Hugging Face folder or a GGUF file"},
    {"adapter", "DIR", FIELD(adapter, OPTION_NAME),
     UNDER("Model", FOR_LM | FOR_TALK | FOR_EXPORT | FOR_EVALUATE), FIXED,
     .help = "a LoRA adapter for the pretrained model, as peft saves it"},
    {"quantize", "TYPE", CHOICE(quantize, formats),
     UNDER("Model", FOR_LM | FOR_TALK | FOR_EVALUATE), FIXED,
     .help = "shrink a pretrained model's frozen weights as they load"},
    {"chat-template", "FILE", FIELD(chat_template, OPTION_NAME),
     UNDER("Model", FOR_LM | FOR_TALK | FOR_TOKENIZE | FOR_EXPORT | FOR_EVALUATE), FIXED,
     .help = "Jinja to use in place of the pretrained model's own"},
    {"type", "TYPE", CHOICE(type, formats), UNDER("Model", FOR_EXPORT),
     .help = "of the matrices, which otherwise stay as they are stored"},
    {"merge", NULL, FIELD(merge, OPTION_FLAG), UNDER("Model", FOR_EXPORT),
     .help = "write the model with --adapter merged in, and not the adapter alone"},
    {"depth", "N", COUNT(depth, 1, NEAP_MAX_DEPTH), UNDER("Model", FOR_TRAIN), FIXED,
     .help = "reversible blocks, or recurrent layers"},
    {"width", "N", COUNT(width, 1, NEAP_MAX_WIDTH), UNDER("Model", FOR_LM), FIXED,
     .help = "features at each position"},
    {"heads", "N", COUNT(heads, 1, NEAP_MAX_WIDTH),
     UNDER("Model", FOR_LM | FOR_SAMPLE | FOR_EVALUATE), FIXED, .fallback = "4",
     .help = "attention heads, which divide the width; neap's files record them, PyTorch's do not"},
    {"context", "N", COUNT(context, 1, NEAP_MAX_CONTEXT), UNDER("Model", FOR_LM | FOR_EVALUATE),
     FIXED, .help = "tokens that the model sees at once"},
    {"vocabulary", "N", COUNT(vocabulary, 1, NEAP_MAX_VOCABULARY), UNDER("Model", FOR_LM), FIXED,
     .help = "kinds of token; more than the default of 256 bytes takes token ids for --data"},
    {"cell", "NAME", CHOICE(cell, cells), UNDER("Model", FOR_SEQ2SEQ), FIXED, .fallback = "lstm"},
    {"hidden", "N", COUNT(hidden, 1, NEAP_MAX_WIDTH), UNDER("Model", FOR_SEQ2SEQ | FOR_FLOW), FIXED,
     .fallback = "256", .help = "features in the state, or channels inside a coupling"},
    {"dropout", "P", FIELD(dropout, OPTION_FRACTION), UNDER("Model", FOR_TRAIN), FIXED,
     .fallback = "0", .help = "the share of each branch's or the decoder's output that is dropped"},

    {"steps", "N", COUNT(steps, 0, MAX_STEPS), UNDER("Training", FOR_TRAIN), REMEMBERED,
     .help = "updates in all, also with --resume; 0 only evaluates and saves"},
    {"epochs", "N", COUNT(epochs, 0, MAX_COUNT), UNDER("Training", FOR_TRAIN),
     .help = "passes over the data, in place of --steps"},
    {"batch", "N", COUNT(batch, 1, MAX_COUNT), UNDER("Training", FOR_TRAIN | FOR_INFER), FIXED,
     .help = "examples in a step"},
    {"optimizer", "NAME", CHOICE(optimizer, optimizers), UNDER("Training", FOR_TRAIN), FIXED,
     .fallback = "adamw"},
    {"lr", "X", FIELD(lr, OPTION_NUMBER), UNDER("Training", FOR_TRAIN), FIXED, .fallback = "1e-3",
     .help = "the learning rate; adafactor's is relative to the weights, and starts from 1e-2"},
    {"warmup", "N", COUNT(warmup, 0, MAX_STEPS), UNDER("Training", FOR_TRAIN), FIXED,
     .fallback = "0", .help = "steps over which the rate rises"},
    {"schedule", "NAME", CHOICE(schedule, schedules), UNDER("Training", FOR_TRAIN), FIXED,
     .fallback = "constant", .help = "the rate after the warm-up"},
    {"weight-decay", "X", FIELD(weight_decay, OPTION_NUMBER), UNDER("Training", FOR_TRAIN), FIXED,
     .help = "on every weight (default: 0.01 for adamw, else 0)"},
    {"momentum", "X", FIELD(momentum, OPTION_FRACTION), UNDER("Training", FOR_TRAIN), FIXED,
     .fallback = "0", .help = "for sgd and rmsprop"},
    {"clip", "X", FIELD(clip, OPTION_NUMBER), UNDER("Training", FOR_TRAIN), FIXED, .fallback = "0",
     .help = "the largest global norm of the gradients; 0 for no clipping"},
    {"val-fraction", "X", FIELD(val_fraction, OPTION_FRACTION), UNDER("Training", FOR_TRAIN), FIXED,
     .help = "the end of the data that is held out and scored; 0 skips evaluation"},
    {"eval-every", "N", COUNT(eval_every, 1, MAX_STEPS), UNDER("Training", FOR_TRAIN), REMEMBERED,
     .help = "score the validation data after every N steps, and not only at the end"},
    {"patience", "N", COUNT(patience, 1, MAX_COUNT), UNDER("Training", FOR_TRAIN), REMEMBERED,
     .help = "end the run after N evaluations in a row without a new least loss"},
    {"no-shuffle", NULL, FIELD(no_shuffle, OPTION_FLAG), UNDER("Training", FOR_TRAIN), FIXED,
     .help = "take examples in the file's order"},
    {"flip", NULL, FIELD(flip, OPTION_FLAG), UNDER("Training", FOR_PICTURES), FIXED,
     .help = "mirror half of the training pictures, at random"},
    {"crop", "N", COUNT(crop, 0, NEAP_MAX_PICTURE_SIDE), UNDER("Training", FOR_PICTURES), FIXED,
     .help = "pad each training picture by N pixels, and cut it back to its size at random"},

    {"freeze", "PATTERN", FIELD(freeze, OPTION_PATTERN), UNDER("Fine-tuning", FOR_TRAIN), FIXED,
     .help = "keep the weights whose names have these parts as they are: 'wte,h.[0-5],*.bias'"},
    {"unfreeze", "PATTERN", FIELD(unfreeze, OPTION_PATTERN), UNDER("Fine-tuning", FOR_TRAIN), FIXED,
     .help = "train these in spite of --freeze or --lora"},
    {"lora", "RANK", COUNT(lora, 1, NEAP_MAX_WIDTH), UNDER("Fine-tuning", FOR_TRAIN), FIXED,
     .help = "train only low-rank adapters (LoRA) on the linear layers; --save merges them in"},
    {"lora-targets", "PATTERN", FIELD(lora_targets, OPTION_PATTERN),
     UNDER("Fine-tuning", FOR_TRAIN), FIXED,
     .help = "the linear layers that get one (default: all)"},
    {"lora-alpha", "X", FIELD(lora_alpha, OPTION_NUMBER), UNDER("Fine-tuning", FOR_TRAIN), FIXED,
     .help = "adapters are scaled by X / RANK (default: the rank)"},
    {"lora-dropout", "P", FIELD(lora_dropout, OPTION_FRACTION), UNDER("Fine-tuning", FOR_TRAIN),
     FIXED, .fallback = "0", .help = "of each adapter's input"},
    {"allow-missing", NULL, FIELD(allow_missing, OPTION_FLAG), UNDER("Fine-tuning", FOR_TRAIN),
     .help = "name the weights that --init lacks, and start them afresh"},
    {"allow-extra", NULL, FIELD(allow_extra, OPTION_FLAG), UNDER("Fine-tuning", FOR_TRAIN),
     .help = "name the tensors of --init that are left over, and go on"},
    {"ignore-weights", "PATTERN", FIELD(ignore_weights, OPTION_PATTERN),
     UNDER("Fine-tuning", FOR_TRAIN),
     .help = "do not load these from --init, whatever their shapes"},

    {"prompt", "TEXT", FIELD(prompt, OPTION_TEXT), UNDER("Sampling", FOR_SAMPLE),
     .help = "the text to continue (default: the start of a line)"},
    {"chat", NULL, FIELD(chat, OPTION_FLAG), UNDER("Sampling", FOR_SAMPLE),
     .help = "take --prompt as a user's message, and print the answer"},
    {"system", "TEXT", FIELD(system, OPTION_TEXT), UNDER("Sampling", FOR_TALK),
     .help = "a system message to start the conversation with"},
    {"length", "N", COUNT(length, 0, MAX_COUNT), UNDER("Sampling", FOR_TALK), .fallback = "256",
     .help = "the most tokens to add, which for an lm over bytes are bytes"},
    {"count", "N", COUNT(count, 1, 4096), UNDER("Sampling", FOR_SAMPLE), .fallback = "64",
     .help = "the pictures to draw from a flow"},
    {"slide", "N", COUNT(slide, 1, NEAP_MAX_CONTEXT), UNDER("Sampling", FOR_SAMPLE),
     .fallback = "1", .help = "bytes to forget whenever the context is full; more is faster"},
    {"temperature", "X", FIELD(temperature, OPTION_NUMBER), UNDER("Sampling", FOR_GENERATE),
     .fallback = "0.8", .help = "lower is more predictable; 0 always takes the likeliest symbol"},
    {"top-k", "N", COUNT(top_k, 0, MAX_COUNT), UNDER("Sampling", FOR_GENERATE), .fallback = "0",
     .help = "draw from only the N likeliest symbols; 0 for all"},
    {"top-p", "P", FIELD(top_p, OPTION_NUMBER), UNDER("Sampling", FOR_TALK), .fallback = "1",
     .help = "and of those, from the fewest whose share is at least P"},

    {"beams", "N", COUNT(beams, 1, NEAP_MAX_BEAMS), UNDER("Search", FOR_TRANSLATE), .fallback = "1",
     .help = "translations to keep at each step; 1 is greedy"},
    {"length-penalty", "X", FIELD(length_penalty, OPTION_NUMBER), UNDER("Search", FOR_TRANSLATE),
     .fallback = "0",
     .help = "beams rank by log-probability / length^X, so more favours longer ones"},
    {"max-length", "N", COUNT(max_length, 1, NEAP_MAX_CONTEXT), UNDER("Search", FOR_TRANSLATE),
     .help = "characters in a translation (default: as in the longest that it learnt)"},

    {"budget", "SIZE", FIELD(budget, OPTION_SIZE), UNDER("Memory", FOR_BUDGET),
     .help = "the most memory for tensors: bytes, or as in 64MiB, 1.5GB or 2g"},
    {"offload", "DIR", FIELD(offload, OPTION_NAME), UNDER("Memory", FOR_BUDGET),
     .help = "keep what does not fit the budget in this folder, with equal results"},
    {"host-budget", "SIZE", FIELD(host_budget, OPTION_SIZE), UNDER("Memory", FOR_TRAIN | FOR_TALK),
     .help = "the most host memory to pin for what does not fit a GPU (default: half)"},
    {"memory", "POLICY", CHOICE(memory, policies), UNDER("Memory", FOR_TRAIN),
     .fallback = "reverse",
     .help = "how blocks get their activations back, with equal results; --budget and --offload "
             "imply auto"},
    {"chunk-rows", "N", COUNT(chunk_rows, 1, MAX_COUNT), UNDER("Memory", FOR_TRAIN), ROUNDS,
     .help = "rows in each chunk of a branch, or tokens in each part of a batch (default: the "
             "device's own)"},
    {"update-in-backward", NULL, FIELD(update_in_backward, OPTION_FLAG), UNDER("Memory", FOR_TRAIN),
     .help = "apply and free each gradient as soon as it is complete, with equal results"},
    {"optimizer-state", "TYPE", CHOICE(optimizer_state, state_formats), UNDER("Memory", FOR_TRAIN),
     FIXED, .fallback = "f32", .help = "how the optimizer keeps its moments"},
    {"accumulate", "N", COUNT(accumulate, 1, MAX_COUNT), UNDER("Memory", FOR_TRAIN), ROUNDS,
     .fallback = "1", .help = "run each --batch in N parts, and add up their gradients"},

    {"device", "NAME", FIELD(device, OPTION_NAME), UNDER("General", FOR_COMPUTE), ROUNDS,
     .fallback = "cpu", .help = "cpu, reference or cuda[:N]; see neap devices"},
    {"threads", "N", COUNT(threads, 1, NEAP_MAX_THREADS), UNDER("General", FOR_COMPUTE),
     .help = "on the CPU (default: every core, or a rank's share under mpirun)"},
    {"capture", NULL, FIELD(capture, OPTION_FLAG), UNDER("General", FOR_TRAIN),
     .help = "record a step and replay it, as a CUDA graph on a GPU, with equal results"},
    {"precision", "TYPE", CHOICE(precision, precisions),
     UNDER("General", FOR_TRAIN | FOR_GENERATE | FOR_INFER), ROUNDS, .fallback = "f32",
     .help = "of the operands of matrix products; sums and weights stay f32"},
    {"profile", NULL, FIELD(profile, OPTION_FLAG), UNDER("General", FOR_TRAIN),
     .help = "end with a step's time, GFLOP/s and GB/s by op, by layer and by library"},
    {"only", "PATTERN", FIELD(only, OPTION_NAME), UNDER("General", FOR_CHECK),
     .help = "run the tests whose names match, as in 'attention*'"},
    {"quick", NULL, FIELD(quick, OPTION_FLAG), UNDER("General", FOR_CHECK),
     .help = "run each op on one input only, as for a sanitizer"},
    {"seed", "N", FIELD(seed, OPTION_SEED), UNDER("General", FOR_TRAIN | FOR_GENERATE), FIXED,
     .fallback = "0", .help = "decides every random choice"},
    {"json", NULL, FIELD(json, OPTION_FLAG), UNDER("General", FOR_ALL),
     .help = "print JSON lines, and nothing else"},
    {"help", NULL, FIELD(help, OPTION_FLAG), UNDER("General", FOR_ALL), .help = "print this"},
};

const int option_count = COUNT_OF(option_table);

_Static_assert(COUNT_OF(option_table) <= MAX_OPTIONS, "settings.given needs more room");

const struct option *option_at(const struct settings *settings, const void *field) {
    size_t offset = (size_t)((const char *)field - (const char *)settings);
    for (int i = 0; i < option_count; i++)
        if (option_table[i].offset == offset)
            return &option_table[i];
    return NULL;
}

bool is_given(const struct settings *settings, const void *field) {
    const struct option *option = option_at(settings, field);
    return option && settings->given[option - option_table];
}
