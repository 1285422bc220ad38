//! NVIDIA's and AMD's compiler libraries, which need no GPU.

mod cuda_faults;
mod hiprtc;
mod nvjitlink;
mod nvrtc;
mod nvrtc_bundled;
mod nvvm;
