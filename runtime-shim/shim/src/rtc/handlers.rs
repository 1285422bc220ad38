//! The functions that stand in for those of NVRTC and hipRTC.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status, Strings, check, string, strings},
    rtc::{Output, Text},
};
use jitcache_flow::recipe::Recipe;

use super::{compile, dialect::Dialect, library::Rtc, program::Program};
use crate::{
    kit::{Real, Registry, handlers, library_of},
    preload::Library,
};

static PROGRAMS: Registry<Program> = Registry::new();

pub mod ours {
    use super::*;

    handlers! {
        fn destroy(program: *mut Handle) = super::destroy;
        fn add_expression(program: Handle, expression: *const c_char) = super::add_expression;
        fn set_callback(program: Handle, callback: *mut c_void, data: *mut c_void) =
            super::set_callback;
        fn compile(program: Handle, count: c_int, options: Strings) = super::compile;
        fn lowered_name(program: Handle, expression: *const c_char, name: *mut *const c_char) =
            super::lowered_name;
        fn cubin_size(program: Handle, size: *mut usize) = size_of_output(Output::Cubin);
        fn cubin(program: Handle, to: *mut u8) = copy_output(Output::Cubin);
        fn ptx_size(program: Handle, size: *mut usize) = size_of_output(Output::Ptx);
        fn ptx(program: Handle, to: *mut u8) = copy_output(Output::Ptx);
        fn lto_size(program: Handle, size: *mut usize) = size_of_output(Output::Lto);
        fn lto(program: Handle, to: *mut u8) = copy_output(Output::Lto);
        fn optix_size(program: Handle, size: *mut usize) = size_of_output(Output::Optix);
        fn optix(program: Handle, to: *mut u8) = copy_output(Output::Optix);
        fn tile_size(program: Handle, size: *mut usize) = size_of_output(Output::Tile);
        fn tile(program: Handle, to: *mut u8) = copy_output(Output::Tile);
        fn code_size(program: Handle, size: *mut usize) = size_of_output(Output::Code);
        fn code(program: Handle, to: *mut u8) = copy_output(Output::Code);
        fn bitcode_size(program: Handle, size: *mut usize) = size_of_output(Output::Bitcode);
        fn bitcode(program: Handle, to: *mut u8) = copy_output(Output::Bitcode);
        fn log_size(program: Handle, size: *mut usize) = size_of_output(Output::Log);
        fn log(program: Handle, to: *mut u8) = copy_output(Output::Log);
    }
}

// Each handler is unsafe to call, and takes the arguments of the function that it stands for. It
// calls the program's own library: a tail call can hide from us which library the caller linked.

#[allow(clippy::too_many_arguments)]
pub unsafe fn create(
    real: &Real<'_>,
    dialect: &'static Dialect,
    program: *mut Handle,
    source: *const c_char,
    name: *const c_char,
    count: c_int,
    headers: Strings,
    names: Strings,
) -> Option<Status> {
    let rtc = Rtc::of(Library::containing(real.address)?, dialect)?;
    check(real.call()).ok()?;
    // SAFETY: the library has just accepted these.
    unsafe {
        let text = Text {
            source: string(source)?.into(),
            name: string(name).map(Into::into),
            headers: strings(headers, count)?,
            header_names: strings(names, count)?,
        };
        PROGRAMS.insert(*program, Program::new(rtc, *program, text));
    }
    Some(SUCCESS)
}

unsafe fn destroy(_: &Real<'_>, program: *mut Handle) -> Option<Status> {
    // SAFETY: the application's pointer, and a live program of that library.
    unsafe { PROGRAMS.remove(*program.as_ref()?, |known| (known.unit.rtc.api.destroy)(program)) }
}

unsafe fn add_expression(_: &Real<'_>, program: Handle, text: *const c_char) -> Option<Status> {
    // SAFETY: the application's string.
    PROGRAMS.with(program, |program| program.add_expression(unsafe { string(text) }))
}

unsafe fn set_callback(
    _: &Real<'_>,
    program: Handle,
    callback: *mut c_void,
    data: *mut c_void,
) -> Option<Status> {
    PROGRAMS.with(program, |known| {
        known.unit.has_callback = true;
        // SAFETY: the application's arguments, for the program's library.
        Some(unsafe { known.unit.rtc.api.set_callback?(program, callback, data) })
    })?
}

unsafe fn compile(_: &Real<'_>, program: Handle, count: c_int, options: Strings) -> Option<Status> {
    // SAFETY: the application's arguments, for the program's library.
    PROGRAMS.with(program, |known| unsafe {
        match strings(options, count) {
            Some(options) => known.compile(options),
            None => (known.unit.rtc.api.compile)(known.caught_up(), count, options),
        }
    })
}

unsafe fn lowered_name(
    _: &Real<'_>,
    program: Handle,
    expression: *const c_char,
    name: *mut *const c_char,
) -> Option<Status> {
    // SAFETY: the application's arguments, for the program's library.
    PROGRAMS.with(program, |known| unsafe {
        match string(expression).and_then(|it| known.lowered_name(it)).zip(name.as_mut()) {
            Some((answer, name)) => {
                *name = answer.map_or(ptr::null(), CStr::as_ptr);
                answer.err().unwrap_or(SUCCESS)
            }
            None => (known.unit.rtc.api.lowered_name)(program, expression, name),
        }
    })
}

unsafe fn size_of_output(
    real: &Real<'_>,
    output: Output,
    program: Handle,
    size: *mut usize,
) -> Option<Status> {
    // SAFETY: the application's arguments, for the program's library.
    PROGRAMS.with(program, |known| unsafe {
        if size.is_null() {
            return Some((known.unit.rtc.api.getter(output)?.size)(program, size));
        }
        let Some(bytes) = known.output(output) else {
            let (get, program) = (known.unit.rtc.api.getter(output)?.size, known.caught_up());
            return (!real.is_wrapper(get as _, known.unit.rtc.dialect.table.libraries))
                .then(|| get(program, size));
        };
        *size = bytes.len();
        Some(SUCCESS)
    })?
}

unsafe fn copy_output(
    real: &Real<'_>,
    output: Output,
    program: Handle,
    to: *mut u8,
) -> Option<Status> {
    // SAFETY: the application's arguments. Its buffer has the size that we gave.
    PROGRAMS.with(program, |known| unsafe {
        if to.is_null() {
            return Some((known.unit.rtc.api.getter(output)?.bytes)(program, to));
        }
        let Some(bytes) = known.output(output) else {
            let (get, program) = (known.unit.rtc.api.getter(output)?.bytes, known.caught_up());
            return (!real.is_wrapper(get as _, known.unit.rtc.dialect.table.libraries))
                .then(|| get(program, to));
        };
        to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Some(SUCCESS)
    })?
}

/// Compiles a recipe's program with `options`.
pub fn replay(
    dialect: &'static Dialect,
    recipe: &Recipe,
    options: &[CString],
) -> Result<(), String> {
    let rtc = Rtc::of(library_of(recipe, &[])?, dialect)
        .ok_or(format!("the recorded library is not {}", dialect.table.name))?;
    rtc.load_parts();
    let (text, expressions) = compile::from_step(&recipe.step)?;
    let mut handle = rtc.api.program(&text).map_err(|error| error.to_string())?;
    let mut program = Program::new(rtc, handle, text);
    expressions.iter().for_each(|expression| _ = program.add_expression(Some(expression)));
    let result = check(program.compile(options.to_vec())).map_err(|status| {
        let log = program.unit.output(Output::Log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        format!("{} error {status}. {}", dialect.table.name, log.trim_end_matches('\0').trim())
    });
    // SAFETY: the program is ours, and not used again.
    unsafe { (rtc.api.destroy)(&mut handle) };
    result
}
