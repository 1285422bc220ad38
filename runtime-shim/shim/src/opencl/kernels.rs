//! Kernels come from a program's stand-in, and are counted for the program.
//!
//! Each function here is `unsafe` as its OpenCL namesake is.

use std::{collections::BTreeMap, ffi::c_char, slice, sync::Arc};

use jitcache_flow::process::Lock;
use opencl_sys::*;

use super::{
    driver::{Handle, Kernel, call},
    job::Action,
    program::{Program, code_of},
};

/// The kernels of tracked programs, with the application's references to each.
static KERNELS: Lock<BTreeMap<Kernel, (Arc<Program>, usize)>> = Lock::new(BTreeMap::new());

pub fn program_of(kernel: Kernel) -> Option<Arc<Program>> {
    KERNELS.lock().get(&kernel).map(|(program, _)| Arc::clone(program))
}

fn track(kernel: cl_kernel, program: Option<Arc<Program>>) -> cl_kernel {
    if let Some(program) = program.filter(|_| !kernel.is_null()) {
        program.state.lock().kernels += 1;
        let _replaced = KERNELS.lock().insert(Kernel(kernel), (program, 1));
    }
    kernel
}

pub unsafe fn create(program: cl_program, name: *const c_char, status: *mut cl_int) -> cl_kernel {
    let tracked = Program::find(Handle(program));
    let is_object = |it: &&Arc<Program>| {
        it.outcome().is_some_and(|it| matches!(it.job.action, Action::Compile(_)))
    };
    // An object has no kernels, and which error that gives depends on how the driver got it.
    let code = tracked.as_ref().filter(is_object).map_or_else(
        || code_of(Handle(program)),
        |object| {
            object.build_after_all();
            object.handle
        },
    );
    // SAFETY: the application's arguments, with a program in place of a program.
    track(unsafe { call!(clCreateKernel(code.0, name, status)) }, tracked)
}

pub unsafe fn create_all(
    program: cl_program,
    room: cl_uint,
    into: *mut cl_kernel,
    count: *mut cl_uint,
) -> cl_int {
    let mut own_count = 0;
    let count = if count.is_null() { &raw mut own_count } else { count };
    // SAFETY: the application's arguments. On success the driver has written `count` kernels.
    unsafe {
        let status = call!(clCreateKernelsInProgram(code_of(Handle(program)).0, room, into, count));
        if status == CL_SUCCESS && !into.is_null() {
            for &kernel in slice::from_raw_parts(into, room.min(*count) as usize) {
                track(kernel, Program::find(Handle(program)));
            }
        }
        status
    }
}

pub unsafe fn clone(kernel: cl_kernel, status: *mut cl_int) -> cl_kernel {
    // SAFETY: the application's arguments.
    track(unsafe { call!(clCloneKernel(kernel, status)) }, program_of(Kernel(kernel)))
}

pub unsafe fn retain(kernel: cl_kernel) -> cl_int {
    KERNELS.lock().entry(Kernel(kernel)).and_modify(|(_, references)| *references += 1);
    // SAFETY: the application's argument.
    unsafe { call!(clRetainKernel(kernel)) }
}

pub unsafe fn release(kernel: cl_kernel) -> cl_int {
    let mut kernels = KERNELS.lock();
    let is_last = kernels.get_mut(&Kernel(kernel)).is_some_and(|(_, references)| {
        *references -= 1;
        *references == 0
    });
    let last = if is_last { kernels.remove(&Kernel(kernel)) } else { None };
    drop(kernels);
    if let Some((program, _)) = last {
        program.let_go(|state| &mut state.kernels);
    }
    // SAFETY: the application's argument.
    unsafe { call!(clReleaseKernel(kernel)) }
}
