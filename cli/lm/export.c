/* neap export: writes a model or an adapter for llama.cpp. */
#include "command.h"
#include "lm/pretrained.h"
#include "output/output.h"
#include "paths.h"
#include "training/outputs.h"

#include <inttypes.h>
#include <string.h>

static void report(const struct settings *settings, bool only_adapter, int64_t widened) {
    if (widened > 0)
        warning("%" PRId64
                " matrices are kept in more bits, since %s would round their adapters away",
                widened, neap_format_name((neap_format)settings->type));
    if (settings->json) {
        printf("{\"done\": true, \"out\": ");
        neap_print_json_string(stdout, settings->out, strlen(settings->out));
        printf(", \"adapter\": %s, \"widened\": %" PRId64 "}\n", only_adapter ? "true" : "false",
               widened);
        return;
    }
    printf("saved ");
    neap_print_text(stdout, settings->out, strlen(settings->out));
    puts(only_adapter ? ", an adapter for llama.cpp's --lora" : "");
}

static int run_export(neap_ctx *unused, struct settings *settings) {
    if (settings->merge && !settings->adapter)
        return misuse("--merge needs --adapter DIR");
    if (check_replaceable(settings, "out", settings->out) != 0)
        return STATUS_FAILURE;
    bool only_adapter = settings->adapter && !settings->merge;
    int64_t widened = 0;
    neap_ctx *ctx = neap_open(.device = "cpu", .offload = settings->offload,
                              .budget = settings->budget ? settings->budget : NEAP_NO_BUDGET);
    neap_check_save_path(ctx, settings->out);
    neap_export_gguf(load_model(ctx, settings), settings->out,
                     .format = (neap_format)settings->type,
                     .converts = is_given(settings, &settings->type), .only_adapter = only_adapter,
                     .widened = &widened);
    int status = neap_error(ctx) ? failure("%s", neap_message(ctx)) : 0;
    neap_close(ctx);
    if (status == 0)
        report(settings, only_adapter, widened);
    return status;
}

const struct command export_command = {
    .verb = "export",
    .summary = "write a model or an adapter as GGUF, for llama.cpp",
    .description =
        "Writes a pretrained or fine-tuned model as a GGUF file, with its tokenizer and its chat "
        "template. With --adapter it writes that adapter alone, unless you give --merge.",
    .examples = "  neap export --model tuned --out tuned.gguf --type f16\n"
                "  neap export --model SmolLM2-135M-Instruct --adapter tuned/adapter \\\n"
                "      --out adapter.gguf\n",
    .audience = FOR_EXPORT,
    .run = run_export,
};
