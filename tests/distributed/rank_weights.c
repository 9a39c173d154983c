/* Linked with the command, whose ranks then each leave their weights in a file "weights.RANK". */
#include <neap.h>

#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void __real_neap_close(neap_ctx *ctx);
void __wrap_neap_close(neap_ctx *ctx);

static void write_weight(const char *name, neap_tensor weight, bool is_parameter, void *file) {
    int64_t count = neap_count(weight);
    float *values = calloc((size_t)count, sizeof *values);
    if (!values || neap_to_array(weight, NEAP_F32, values, count) != NEAP_OK ||
        fwrite(values, sizeof *values, (size_t)count, file) != (size_t)count)
        abort();
    free(values);
}

void __wrap_neap_close(neap_ctx *ctx) {
    if (neap_step(ctx) > 0 && !neap_is_dry(ctx)) {
        char path[32];
        (void)snprintf(path, sizeof path, "weights.%d", neap_team_rank(neap_context_team(ctx)));
        FILE *file = fopen(path, "wb");
        if (!file)
            abort();
        neap_visit(neap_root(ctx), write_weight, file);
        (void)fclose(file);
    }
    __real_neap_close(ctx);
}
/* NOLINTEND(bugprone-reserved-identifier) */
