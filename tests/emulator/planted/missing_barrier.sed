# A block reuses CUB's storage for its next line without waiting.
/__syncthreads();/d
