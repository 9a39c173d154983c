/* Cuts by slicing alone, since flattening a transposed or broadcast view would copy all of it. */
#include "io/pieces.h"

#include "neap/autodiff.h"
#include "neap/context.h"
#include "neap/ops.h"
#include "runtime/context.h"

/* Axes before `axis` have size 1, unless x is small enough already. */
static void visit_from_axis(neap_tensor x, int axis, int64_t first, piece_visitor *visitor,
                            void *user) {
    int64_t count = neap_count(x);
    if (count <= PIECE_ELEMENTS) {
        if (count > 0 && !neap_error(x.ctx))
            visitor(x, first, user);
        return;
    }
    int64_t length = neap_dim(x, axis), row = count / length;
    int64_t rows = row < PIECE_ELEMENTS ? PIECE_ELEMENTS / row : 1;
    for (int64_t start = 0; start < length && !neap_error(x.ctx); start += rows) {
        neap_scope scope = neap_scope_open(x.ctx);
        neap_tensor part =
            neap_slice(x, axis, start, length - start > rows ? start + rows : length);
        visit_from_axis(part, axis + 1, first + start * row, visitor, user);
        neap_scope_close(scope);
    }
}

void visit_pieces(neap_tensor x, piece_visitor *visitor, void *user) {
    neap_scope scope = neap_no_grad(x.ctx);
    if (x.ctx)
        pager_turn(x.ctx); /* or all that is saved would gather in the arena */
    visit_from_axis(x, 0, 0, visitor, user);
    neap_scope_close(scope);
}
