//! Answers queries about a hit as the driver would after a real build.
//!
//! Each function here is `unsafe` as its OpenCL namesake is.

use std::{ffi::c_void, ptr, slice, sync::Arc};

use jitcache_drivers::opencl::number;
use jitcache_flow::identity::opencl::Family;
use opencl_sys::*;

use super::{
    answers::{OF_ARGUMENT, OF_GROUP, Question},
    driver::{Device, Handle, Kernel, call, cl},
    kernels::program_of,
    program::{ClassResult, Outcome, Program},
};

/// The three last arguments of a query.
#[derive(Clone, Copy)]
pub struct Reply {
    room: usize,
    to: *mut c_void,
    size: *mut usize,
}

impl Reply {
    /// # Safety
    /// `to` is null or has `room` bytes, and `size` is null or writable.
    pub unsafe fn new(room: usize, to: *mut c_void, size: *mut usize) -> Self {
        Self { room, to, size }
    }

    pub fn with(self, value: &[u8]) -> cl_int {
        if !self.to.is_null() {
            if self.room < value.len() {
                return CL_INVALID_VALUE;
            }
            // SAFETY: there is room.
            unsafe { ptr::copy_nonoverlapping(value.as_ptr(), self.to.cast(), value.len()) };
        }
        self.with_size(value.len())
    }

    fn with_size(self, size: usize) -> cl_int {
        // SAFETY: it is null or writable.
        if let Some(place) = unsafe { self.size.as_mut() } {
            *place = size;
        }
        CL_SUCCESS
    }

    /// The stored answer, if there is one.
    fn stored(self, hit: &Outcome, result: &ClassResult, question: &Question) -> Option<cl_int> {
        let answer = result.answers.get(question, hit.job.options())?;
        Some(answer.map_or_else(|status| status, |value| self.with(value)))
    }
}

fn hit_of(program: Option<Arc<Program>>) -> Option<Arc<Outcome>> {
    program?.outcome().filter(|outcome| outcome.hit.is_some())
}

pub unsafe fn program(
    program: cl_program,
    parameter: cl_uint,
    room: usize,
    to: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's arguments, for its program or the stand-in.
    let forward = |it: Handle| unsafe { call!(clGetProgramInfo(it.0, parameter, room, to, size)) };
    // SAFETY: the application's buffers.
    let (original, reply) = (Handle(program), unsafe { Reply::new(room, to, size) });
    let is_binary = [CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_BINARIES].contains(&parameter);
    let is_ours = |it: &Arc<Outcome>| {
        it.hit.is_some() || (is_binary && it.results.iter().any(|it| it.lean.is_some()))
    };
    let outcome = Program::find(original).and_then(|program| program.outcome());
    let Some(hit) = outcome.filter(is_ours) else { return forward(original) };
    let loaded = hit.stand_in().unwrap_or(original);
    match parameter {
        CL_PROGRAM_CONTEXT
        | CL_PROGRAM_NUM_DEVICES
        | CL_PROGRAM_DEVICES
        | CL_PROGRAM_SOURCE
        | CL_PROGRAM_IL => forward(original),
        CL_PROGRAM_REFERENCE_COUNT if loaded != original => {
            // We hold one reference to each. Where kernels count, they count on the stand-in.
            let others =
                |it: Handle| number(it.info(cl(), parameter)).unwrap_or(1).saturating_sub(1);
            reply.with(&(others(original) + others(loaded)).to_ne_bytes())
        }
        _ if is_binary => original
            .devices(cl())
            .map_or_else(|status| status, |it| binaries(&hit, loaded, &it, parameter, reply)),
        _ => reply
            .stored(&hit, &hit.results[0], &Question::about_program(parameter))
            .unwrap_or_else(|| forward(loaded)),
    }
}

/// The binaries as they were stored. PoCL does not return an object that it has only loaded, and a
/// stand-in lacks the devices that were not built for.
fn binaries(
    hit: &Outcome,
    loaded: Handle,
    devices: &[Device],
    parameter: cl_uint,
    reply: Reply,
) -> cl_int {
    let binaries = devices.iter().map(|&device| {
        let binary = hit.result_for(device).and_then(|result| {
            let whole = result.lean.as_ref().map(|lean| lean.whole(loaded));
            whole.or_else(|| Some(result.artifact.as_ref()?.binary()))
        });
        binary.map_or(&[][..], |binary| binary)
    });
    if parameter == CL_PROGRAM_BINARY_SIZES {
        return reply.with(&binaries.flat_map(|it| it.len().to_ne_bytes()).collect::<Vec<_>>());
    }
    if !reply.to.is_null() {
        if reply.room < size_of_val(devices) {
            return CL_INVALID_VALUE;
        }
        // SAFETY: the application passes a pointer for each device.
        let targets = unsafe { slice::from_raw_parts(reply.to.cast::<*mut u8>(), devices.len()) };
        for (binary, &target) in binaries.zip(targets).filter(|(_, target)| !target.is_null()) {
            // SAFETY: the application has made room for the size that we reported.
            unsafe { ptr::copy_nonoverlapping(binary.as_ptr(), target, binary.len()) };
        }
    }
    reply.with_size(size_of_val(devices))
}

/// The result for a valid device. PoCL lists only root devices in a program, and takes their parts.
fn inherited(hit: &Outcome, device: Device) -> Option<&ClassResult> {
    device.ancestry(cl()).find_map(|device| hit.result_for(device))
}

pub unsafe fn build(
    program: cl_program,
    device: cl_device_id,
    parameter: cl_uint,
    room: usize,
    to: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's arguments, for its program or the stand-in.
    let forward =
        |it| unsafe { call!(clGetProgramBuildInfo(it, device, parameter, room, to, size)) };
    let Some(hit) = hit_of(Program::find(Handle(program))) else { return forward(program) };
    let device = Device(device);
    let is_valid = || Handle(program).build_info(cl(), device, CL_PROGRAM_BUILD_STATUS).is_ok();
    // PoCL has one of each of these for the whole program, whichever devices were built for.
    let shared = [CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_BUILD_OPTIONS, CL_PROGRAM_BINARY_TYPE];
    let of_any = Some(&hit.results[0])
        .filter(|it| it.class.target.family == Family::Pocl && shared.contains(&parameter));
    let result = hit
        .result_for(device)
        .or_else(|| is_valid().then(|| inherited(&hit, device).or(of_any))?);
    let Some(result) = result else { return forward(program) };
    // SAFETY: the application's buffers.
    unsafe { Reply::new(room, to, size) }
        .stored(&hit, result, &Question::about_program(parameter))
        .unwrap_or_else(|| forward(hit.stand_in().map_or(program, |loaded| loaded.0)))
}

fn about_kernel(
    kernel: Kernel,
    argument: cl_uint,
    parameter: cl_uint,
    reply: Reply,
) -> Option<cl_int> {
    let hit = hit_of(program_of(kernel))?;
    reply.stored(&hit, &hit.results[0], &Question::about_kernel(kernel, argument, parameter))
}

pub unsafe fn kernel(
    kernel: cl_kernel,
    parameter: cl_uint,
    room: usize,
    to: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's buffers.
    let reply = unsafe { Reply::new(room, to, size) };
    let ours = match parameter {
        CL_KERNEL_PROGRAM => {
            program_of(Kernel(kernel)).map(|it| reply.with(&(it.handle.0 as usize).to_ne_bytes()))
        }
        CL_KERNEL_ATTRIBUTES => about_kernel(Kernel(kernel), 0, parameter, reply),
        _ => None,
    };
    // SAFETY: the application's arguments.
    ours.unwrap_or_else(|| unsafe { call!(clGetKernelInfo(kernel, parameter, room, to, size)) })
}

pub unsafe fn work_group(
    kernel: cl_kernel,
    device: cl_device_id,
    parameter: cl_uint,
    room: usize,
    to: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's arguments.
    let status =
        unsafe { call!(clGetKernelWorkGroupInfo(kernel, device, parameter, room, to, size)) };
    let stored = || {
        let hit = hit_of(program_of(Kernel(kernel)))?;
        // The driver has accepted the device, so a null one is the only one.
        let result =
            if device.is_null() { &hit.results[0] } else { inherited(&hit, Device(device))? };
        // SAFETY: the application's buffers.
        let reply = unsafe { Reply::new(room, to, size) };
        reply.stored(&hit, result, &Question::about_kernel(Kernel(kernel), 0, parameter))
    };
    (status == CL_SUCCESS && OF_GROUP.contains(&parameter)).then(stored).flatten().unwrap_or(status)
}

pub unsafe fn argument(
    kernel: cl_kernel,
    index: cl_uint,
    parameter: cl_uint,
    room: usize,
    to: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the application's arguments.
    unsafe {
        OF_ARGUMENT
            .contains(&parameter)
            .then(|| about_kernel(Kernel(kernel), index, parameter, Reply::new(room, to, size)))
            .flatten()
            .unwrap_or_else(|| call!(clGetKernelArgInfo(kernel, index, parameter, room, to, size)))
    }
}
