/* Checks every op case's derivatives by finite differences, and that every op has a case. */
#include "tests/autodiff/ops/trials.h"

#include <ctype.h>

static void check_trial(const struct trial *trial, void *user) {
    neap_ctx *ctx = user;
    if (trial->dtype != NEAP_F64 || (trial->op->dtypes & ROUNDS))
        return;
    neap_scope scope = neap_scope_open(ctx);
    struct storage storage = make_storage(ctx, trial);
    neap_tensor output = call_case(storage.tensors, &storage);
    if (neap_error(ctx) || holds_floats(output)) {
        neap_check_report report = {.size = sizeof report};
        neap_verdict verdict = neap_check_second_gradients(
            ctx, call_case, storage.tensors, storage.count, .user = &storage, .report = &report);
        cr_expect_eq(verdict, NEAP_CHECK_PASSED, "%s: %s %s", trial_name(trial), report.text,
                     neap_message(ctx));
    }
    neap_scope_close(scope);
    neap_recover(ctx);
}

TEST(derivatives, every_case_passes_finite_differences_to_the_second_order) {
    if (!test_device_is_host())
        skip_test("this runs on the reference, whatever the device");
    neap_ctx *reference = OPEN_ON("reference", .guard_memory = true);
    for_each_trial(SMALL, check_trial, reference);
    close_context(reference);
}

static size_t name_length(const char *name) {
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    return length;
}

/* Whether the first op in some row's call is this one, or its macro without "_with". */
static bool leads_a_case(const char *declared) {
    for (int i = 0; i < op_case_count; i++) {
        const char *called = strstr(op_cases[i].call_text, "neap_");
        size_t length = name_length(called);
        if (strncmp(declared, called, length) == 0 &&
            (declared[length] == '(' || strncmp(declared + length, "_with(", 6) == 0))
            return true;
    }
    return false;
}

/* An op is a public function that returns a tensor or a status. Returns how many there are. */
static int expect_cases_for(const char *header) {
    FILE *file = fopen(text("%s/neap/%s", INCLUDE_FOLDER, header), "r");
    cr_assert_not_null(file, "%s cannot be read", header);
    int ops = 0;
    char word[256], type[64], name[sizeof word];
    while (fscanf(file, "%255s", word) == 1) {
        if (strcmp(word, "NEAP_API") != 0 || fscanf(file, "%63s %255s", type, name) != 2 ||
            (strcmp(type, "neap_tensor") != 0 && strcmp(type, "neap_status") != 0))
            continue;
        cr_expect(leads_a_case(name), "%s declares an op without a row in cases.def: %s", header,
                  name);
        ops++;
    }
    (void)fclose(file);
    return ops;
}

TEST(derivatives, every_declared_op_has_a_case) {
    cr_assert_not(leads_a_case("neap_add_nothing(neap_tensor x)"));
    cr_expect_geq(expect_cases_for("ops.h"), 50);
    cr_expect_geq(expect_cases_for("arrange.h"), 13);
    cr_expect_geq(expect_cases_for("losses.h"), 5);
    cr_expect_geq(expect_cases_for("nn.h"), 9);
    cr_expect_geq(expect_cases_for("random.h"), 4);
    cr_expect_geq(expect_cases_for("vision.h"), 10);
    cr_expect_geq(expect_cases_for("augment.h"), 3);
    cr_expect_geq(expect_cases_for("graph.h"), 4);
    cr_expect_geq(expect_cases_for("linear_algebra.h"), 7);
}
