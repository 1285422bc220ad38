//! OpenCL, Level Zero and SYCL programs, on real drivers.

mod applications;
mod devices;
mod faults;
mod headers;
mod intel_gpu;
mod key;
mod level_zero;
mod pocl;
mod queries;
mod rusticl;
mod sharing;
mod sycl;
