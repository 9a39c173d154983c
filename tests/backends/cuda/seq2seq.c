/* The translator on a GPU. tests/torch has the same comparison with PyTorch, over more steps. */
#include "tests/backends/cuda/emulated.h"
#include "tests/support/run.h"

FOLDER_SUITE(seq2seq);

#define SEQ2SEQ                                                                             \
    "neap train seq2seq --data pairs --hidden 5 --batch 3 --lr 1e-2 --steps 7 --threads 1 " \
    "--json "

enum { STEPS = 7, CUDNN_CALLS_IN_A_STEP = 6 }; /* forward, data and weights, for two layers */

static const char *const cells[] = {"lstm", "gru"};

static void write_pairs(void) {
    write_bytes("pairs", LITERAL("ab\tba\nb\tc\nabb\ta\nba\tcab\na\tcc\nbb\tb\nbab\tac\n"));
}

static double sum_of(struct values values) {
    return moments_of(values).mean * (double)values.count;
}

TEST(seq2seq, losses_match_the_cpu_captured_or_not_and_cudnn_does_the_work) {
    write_pairs();
    for (int i = 0; i < LENGTH(cells); i++) {
        const char *cpu = output_of(text(SEQ2SEQ "--cell %s", cells[i]));
        for (int captures = 0; captures < 2; captures++) {
            struct outcome gpu =
                run(text("export NEAP_EMULATOR_TRACE=1; " SEQ2SEQ "--cell %s --device %s %s",
                         cells[i], test_device(), captures ? "--capture" : ""));
            cr_assert_eq(field(gpu.out, "loss").count, STEPS, "%s", gpu.err);
            expect_close(gpu.line, field(gpu.out, "loss"), field(cpu, "loss"), 0, 1e-4);
            expect_close(gpu.line, field(gpu.out, "val_loss"), field(cpu, "val_loss"), 0, 1e-4);
            if (!is_emulated() || !has_cudnn(ctx))
                continue;
            cr_expect_geq(sum_of(field(gpu.err, "recurrent_calls")), STEPS * CUDNN_CALLS_IN_A_STEP);
            cr_expect_eq(sum_of(field(gpu.err, "graph_launches")) > 0, captures, "%s", gpu.line);
        }
    }
}

TEST(seq2seq, a_file_from_the_cpu_translates_alike) {
    write_pairs();
    for (int i = 0; i < LENGTH(cells); i++) {
        output_of(text(SEQ2SEQ "--cell %s --steps 100 --overwrite --save model", cells[i]));
        const char *line = "neap translate --model model --beams 3 --device %s ab ba";
        const char *expected = output_of(text(line, "cpu"));
        cr_expect_gt(strlen(expected), 2);
        cr_expect_str_eq(output_of(text(line, test_device())), expected);
    }
}
