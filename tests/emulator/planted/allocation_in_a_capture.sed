# Pinned memory is allocated without leave from the capture.
s/mode = cudaStreamCaptureModeRelaxed;/mode = cudaStreamCaptureModeGlobal;/
