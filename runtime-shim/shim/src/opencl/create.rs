//! Records what a program is made from, and follows its references.
//!
//! Each function here is `unsafe` as its OpenCL namesake is. It reads its arguments only after the
//! driver has accepted them.

use std::{
    ffi::{CStr, c_char, c_uchar, c_void},
    slice,
};

use jitcache_drivers::opencl::words;
use jitcache_flow::{identity::opencl::Family, recipe::Input};
use jitcache_image::Format;
use opencl_sys::*;

use super::{
    devices::classes,
    driver::{Context, Handle, call, cl},
    job::{BINARY, IL, SOURCE},
    program::Program,
};

pub unsafe fn with_source(
    context: cl_context,
    count: cl_uint,
    strings: *mut *const c_char,
    lengths: *const usize,
    status: *mut cl_int,
) -> cl_program {
    // SAFETY: the application's arguments.
    let program =
        unsafe { call!(clCreateProgramWithSource(context, count, strings, lengths, status)) };
    if !program.is_null() {
        // SAFETY: there are `count` strings. One without a length ends in a NUL.
        let piece = |index| unsafe {
            match (*strings.add(index), lengths.as_ref().map_or(0, |_| *lengths.add(index))) {
                (string, _) if string.is_null() => &[],
                (string, 0) => CStr::from_ptr(string).to_bytes(),
                (string, length) => slice::from_raw_parts(string.cast(), length),
            }
        };
        let mut pieces: Vec<&[u8]> = (0..count as usize).map(piece).collect();
        // Drivers differ on whether a NUL ends its piece or the whole source, so a source with one
        // before its end is left to them.
        let last = pieces.pop().unwrap_or_default();
        if pieces.iter().all(|piece| !piece.contains(&0)) {
            pieces.push(last);
            Program::track(
                Handle(program),
                Context(context),
                Some(Input::new(SOURCE, pieces.concat())),
            );
        }
    }
    program
}

pub unsafe fn with_il(
    context: cl_context,
    il: *const c_void,
    size: usize,
    status: *mut cl_int,
) -> cl_program {
    // SAFETY: the application's arguments.
    unsafe { track_il(call!(clCreateProgramWithIL(context, il, size, status)), context, il, size) }
}

/// Tracks `program`, unless it is null, as made from `size` bytes at `il`.
pub unsafe fn track_il(
    program: cl_program,
    context: cl_context,
    il: *const c_void,
    size: usize,
) -> cl_program {
    if !program.is_null() {
        // SAFETY: the driver has read these bytes.
        let il = unsafe { slice::from_raw_parts(il.cast::<u8>(), size) };
        Program::track(Handle(program), Context(context), Some(Input::new(IL, il.to_vec())));
    }
    program
}

/// Some drivers take portable code here, and compile it as they would IL.
pub unsafe fn with_binary(
    context: cl_context,
    count: cl_uint,
    devices: *const cl_device_id,
    sizes: *const usize,
    binaries: *mut *const c_uchar,
    each: *mut cl_int,
    status: *mut cl_int,
) -> cl_program {
    // SAFETY: the application's arguments.
    let program = unsafe {
        call!(clCreateProgramWithBinary(context, count, devices, sizes, binaries, each, status))
    };
    // SAFETY: there are `count` binaries, each of its size.
    let binary = |index| unsafe {
        let start = *binaries.add(index);
        (!start.is_null()).then(|| slice::from_raw_parts(start, *sizes.add(index)))
    };
    if !program.is_null()
        && let Some(first) = binary(0)
        && needs_compiling(Handle(program), first)
        && (1..count as usize).all(|index| binary(index) == Some(first))
    {
        Program::track(Handle(program), Context(context), Some(Input::new(BINARY, first.to_vec())));
    }
    program
}

fn needs_compiling(program: Handle, binary: &[u8]) -> bool {
    match Format::identify(binary) {
        Some(Format::Spirv | Format::LlvmBitcode) => true,
        // Of a binary for another device, Intel's GPU driver keeps only the SPIR-V inside.
        Some(Format::Zebin | Format::OpenClExecutable | Format::Archive) => {
            let sizes = words(program.info(cl(), CL_PROGRAM_BINARY_SIZES)).unwrap_or_default();
            sizes.iter().any(|&size| size != binary.len())
                && classes(&program.devices(cl()).unwrap_or_default())
                    .is_ok_and(|all| all.iter().all(|it| it.target.family == Family::IntelGpu))
        }
        _ => false,
    }
}

pub unsafe fn set_constant(
    program: cl_program,
    id: cl_uint,
    size: usize,
    value: *const c_void,
) -> cl_int {
    let tracked = Program::find(Handle(program));
    // Drivers keep the constants of a program's first build, so that build must come first.
    tracked.iter().for_each(|program| program.build_after_all());
    // SAFETY: the application's arguments.
    let status = unsafe { call!(clSetProgramSpecializationConstant(program, id, size, value)) };
    if let Some(tracked) = tracked.filter(|_| status == CL_SUCCESS && !value.is_null()) {
        // SAFETY: the driver has read these bytes.
        let value = unsafe { slice::from_raw_parts(value.cast::<u8>(), size) };
        tracked.state.lock().constants.insert(id, value.to_vec());
    }
    status
}

pub unsafe fn retain(program: cl_program) -> cl_int {
    if let Some(program) = Program::find(Handle(program)) {
        program.state.lock().references += 1;
    }
    // SAFETY: the application's argument.
    unsafe { call!(clRetainProgram(program)) }
}

pub unsafe fn release(program: cl_program) -> cl_int {
    if let Some(program) = Program::find(Handle(program)) {
        program.let_go(|state| &mut state.references);
    }
    // SAFETY: the application's argument.
    unsafe { call!(clReleaseProgram(program)) }
}
