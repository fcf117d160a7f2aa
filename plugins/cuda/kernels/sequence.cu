#include "sequence.cuh"

BP_CUDA_ENTRY(recurrent_step, StepParams)
BP_CUDA_ENTRY(fourier_pass, FourierParams)
BP_CUDA_ENTRY(reverse_sequences, ShiftParams)
BP_CUDA_ENTRY(update_sequences, ShiftParams)
