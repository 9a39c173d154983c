/* Walks a tensor in pieces small enough to pass through one fixed buffer on the host. */
#ifndef NEAP_IO_PIECES_H
#define NEAP_IO_PIECES_H

#include "neap/tensor.h"

enum { PIECE_ELEMENTS = 32768, PIECE_BYTES = PIECE_ELEMENTS * 8 };

/* `piece` is a view of the elements from `first` on, counted row-major. */
typedef void piece_visitor(neap_tensor piece, int64_t first, void *user);

/* Visits the pieces in order, each in a scope that records nothing, until an error sticks. */
void visit_pieces(neap_tensor x, piece_visitor *visitor, void *user);

#endif
