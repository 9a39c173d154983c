# Downloads are handed over first, and the wait comes after.
s/bool arrived = CALL(gpu, cudaStreamSynchronize, gpu->stream);/bool arrived = true;/
s/return arrived;/return CALL(gpu, cudaStreamSynchronize, gpu->stream);/
