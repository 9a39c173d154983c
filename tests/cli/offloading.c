/* Compares a run that offloads and resumes with one that does neither. */
#include "tests/cli/offloading.h"

void expect_offloading_to_change_nothing(const char *neap, uint64_t *state) {
    uint64_t random = *state;
    const char *options = "lm --data text --json --threads 1 --context 16 --schedule constant";
    const char *choices[9];
    choices[0] = PICK("--depth 2 --width 16", "--depth 5 --width 48", "--depth 2 --width 128");
    choices[1] = PICK("--batch 2", "--batch 3 --chunk-rows 7", "--batch 5 --dropout 0.1");
    choices[2] = PICK("--optimizer sgd --momentum 0.9", "--optimizer adafactor",
                      "--optimizer-state int8", "--optimizer-state bf16", "");
    choices[3] = PICK("--update-in-backward", "--accumulate 2", "--clip 1", "");
    choices[4] = PICK("", "", "--lora 2", "--freeze blocks.0");
    choices[5] = PICK("", "--capture");
    choices[6] = PICK("", "", "--precision bf16");
    choices[7] = PICK("--lr 1e-3", "--lr 0.1 --warmup 0");
    choices[8] = PICK("", "--val-fraction 0");
    for (int i = 0; i < LENGTH(choices); i++)
        options = text("%s %s", options, choices[i]);
    const char *plan = output_of(text("%s plan %s --steps 4 --offload .", neap, options));
    double budget =
        field(plan, "min_budget_bytes").at[0] * (1 + (double)next_below(&random, 3) / 2);
    *state = random;

    output_of(text("%s train %s --steps 4 --overwrite --save whole", neap, options));
    const char *capped = text("%s train %s --offload . --budget %.0f", neap, options, budget);
    output_of(text("%s --steps 2 --overwrite --save parts", capped));
    const char *rest = output_of(text("%s --steps 4 --resume parts", capped));
    cr_expect(field(rest, "peak_bytes").at[0] <= budget && same_files("parts", "whole"), "%s",
              capped);
}
