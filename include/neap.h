/* neap: trains neural networks in a fixed number of bytes. This header gathers the whole API. */
#ifndef NEAP_H
#define NEAP_H

#include "neap/arrays.h"
#include "neap/autodiff.h"
#include "neap/base.h"
#include "neap/batcher.h"
#include "neap/blocks.h"
#include "neap/cache.h"
#include "neap/capture.h"
#include "neap/check.h"
#include "neap/context.h"
#include "neap/custom_op.h"
#include "neap/decode.h"
#include "neap/files.h"
#include "neap/fine_tuning.h"
#include "neap/init.h"
#include "neap/layer.h"
#include "neap/layers.h"
#include "neap/nn.h"
#include "neap/ops.h"
#include "neap/optim.h"
#include "neap/plan.h"
#include "neap/random.h"
#include "neap/recurrent.h"
#include "neap/reversible.h"
#include "neap/sparse.h"
#include "neap/tensor.h"
#include "neap/text.h"
#include "neap/trace.h"
#include "neap/vision.h"

#endif
