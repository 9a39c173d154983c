/* Traces. tests/cli has those of whole steps. */
#include "tests/support/folder.h"

FOLDER_SUITE(trace);

TEST(trace, names_stay_text) {
    neap_layer *layer = neap_activation(neap_root(ctx), "\"\\ \u00E9\xFF", neap_sin);
    neap_tensor x = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(3));
    neap_trace_begin(ctx, path_of("trace"));
    neap_call(layer, x);
    cr_expect_eq(neap_trace_end(ctx), NEAP_OK);
    const char *trace = read_bytes(path_of("trace")).at;
    cr_expect(strstr(trace, "\"name\":\"sin\"") &&
                  strstr(trace, "\"layer\":\"\\\"\\\\ \u00E9\uFFFD\"}"),
              "%s", trace);
}

TEST(trace, closing_finishes_one_and_an_error_keeps_the_old_file) {
    neap_ctx *closed = OPEN(.seed = 1);
    neap_trace_begin(closed, path_of("trace"));
    close_context(closed);
    struct bytes first = read_bytes(path_of("trace"));
    cr_expect_str_eq(first.at + first.length - 3, "]}\n");

    neap_trace_begin(ctx, path_of("trace"));
    neap_ones(ctx, NEAP_F32, NEAP_SCALAR);
    neap_trace_begin(ctx, path_of("other"));
    EXPECT_REFUSED(neap_trace_end(ctx), ARGUMENT, "running already");
    cr_expect(same_bytes(read_bytes(path_of("trace")), first) && count_files() == 1);
    EXPECT_REFUSED(neap_trace_begin(ctx, NULL), ARGUMENT, "NULL");
}
