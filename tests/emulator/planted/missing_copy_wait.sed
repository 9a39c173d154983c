# Warps read a tile before its asynchronous copies have arrived.
/^#include "backends.cuda.attention.flash.cuh"/i #include "backends/cuda/common/ptx.cuh"\n#define wait_for_copies()
