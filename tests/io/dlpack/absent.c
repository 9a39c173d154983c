/* Stands for the suite where DLPack's header is missing. */
#include "tests/support/support.h"

TEST(dlpack, is_tested) {
    skip_test("dlpack/dlpack.h was not found");
}
