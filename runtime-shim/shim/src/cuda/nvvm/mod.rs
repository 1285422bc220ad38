//! libNVVM, which Numba and `cuda.core` use. The application keeps its real program, which gets every
//! module. A compile leaves nothing in it but its outputs, so after a hit only the getters differ.

mod probe;
mod program;

use std::{
    ffi::{CString, c_char, c_int},
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status, Strings, check, list, string, strings, text},
    nvvm::Output,
};
use jitcache_flow::recipe::Recipe;

use self::program::{Nvvm, Program};
use super::targets;
use crate::{
    kit::{Backend, Real, Registry, c_strings, handlers, library_of},
    preload::{Api, Library, hooks},
};

pub static BACKEND: Backend = Backend {
    name: "nvvm",
    hooks: &[&API],
    replay: |recipe, filter| targets::replay(recipe, filter, replay),
    probe: Some(probe::PROBE),
};

const CREATION_FAILURE: isize = 2;

static API: Api =
    Api { hooks: HOOKS, libraries: &["libnvvm."], missing: CREATION_FAILURE, admits: |_| true };

static PROGRAMS: Registry<Program> = Registry::new();

hooks!(API, HOOKS:
    nvvmCreateProgram => ours::create,
    nvvmDestroyProgram => ours::destroy,
    nvvmAddModuleToProgram => ours::add,
    nvvmLazyAddModuleToProgram => ours::add_lazily,
    nvvmVerifyProgram => ours::verify,
    nvvmCompileProgram => ours::compile,
    nvvmGetCompiledResultSize => ours::result_size,
    nvvmGetCompiledResult => ours::result,
    nvvmGetProgramLogSize => ours::log_size,
    nvvmGetProgramLog => ours::log,
);

mod ours {
    use super::*;

    handlers! {
        fn create(program: *mut Handle) = super::create;
        fn destroy(program: *mut Handle) = super::destroy;
        fn add(program: Handle, code: *const u8, size: usize, name: *const c_char) =
            super::add(false);
        fn add_lazily(program: Handle, code: *const u8, size: usize, name: *const c_char) =
            super::add(true);
        fn verify(program: Handle, count: c_int, options: Strings) = super::verify;
        fn compile(program: Handle, count: c_int, options: Strings) = super::compile;
        fn result_size(program: Handle, size: *mut usize) = size_of_output(Output::Result);
        fn result(program: Handle, to: *mut u8) = copy_output(Output::Result);
        fn log_size(program: Handle, size: *mut usize) = size_of_output(Output::Log);
        fn log(program: Handle, to: *mut u8) = copy_output(Output::Log);
    }
}

// Each handler is unsafe to call, and takes the arguments of the function that it stands for.

unsafe fn create(real: &Real<'_>, program: *mut Handle) -> Option<Status> {
    let nvvm = Nvvm::of(Library::containing(real.address)?, HOOKS)?;
    check(real.call()).ok()?;
    // SAFETY: libNVVM has just set it.
    let handle = unsafe { *program };
    PROGRAMS.insert(handle, Program::new(nvvm, handle));
    None
}

unsafe fn destroy(real: &Real<'_>, program: *mut Handle) -> Option<Status> {
    // SAFETY: the application's pointer.
    PROGRAMS.remove(*unsafe { program.as_ref() }?, |_| real.call())
}

unsafe fn add(
    real: &Real<'_>,
    is_lazy: bool,
    program: Handle,
    code: *const u8,
    size: usize,
    name: *const c_char,
) -> Option<Status> {
    check(real.call()).ok()?;
    // SAFETY: libNVVM has just read these.
    let (code, name) = unsafe { (list(code, size).unwrap_or_default(), string(name)) };
    PROGRAMS.with(program, |program| program.note_module(is_lazy, code, name));
    None
}

unsafe fn verify(_: &Real<'_>, program: Handle, _: c_int, _: Strings) -> Option<Status> {
    PROGRAMS.with(program, |program| program.hit[Output::Log as usize] = None);
    None
}

unsafe fn compile(_: &Real<'_>, program: Handle, count: c_int, options: Strings) -> Option<Status> {
    PROGRAMS.with(program, |program| {
        program.hit = Default::default();
        // SAFETY: the application's arguments.
        Some(program.compile(&unsafe { strings(options, count) }?))
    })?
}

unsafe fn size_of_output(
    _: &Real<'_>,
    output: Output,
    program: Handle,
    size: *mut usize,
) -> Option<Status> {
    let bytes = PROGRAMS.with(program, |program| program.hit[output as usize].clone())??;
    // SAFETY: the application's pointer.
    *unsafe { size.as_mut() }? = bytes.len();
    Some(SUCCESS)
}

unsafe fn copy_output(
    _: &Real<'_>,
    output: Output,
    program: Handle,
    to: *mut u8,
) -> Option<Status> {
    let bytes = PROGRAMS.with(program, |program| program.hit[output as usize].clone())??;
    // SAFETY: the application's buffer has the size that we gave.
    (!to.is_null()).then(|| unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) })?;
    Some(SUCCESS)
}

/// Compiles a recipe's modules with `options`.
fn replay(recipe: &Recipe, options: &[CString]) -> Result<(), String> {
    let nvvm = Nvvm::of(library_of(recipe, &[])?, HOOKS).ok_or("the library is not libNVVM")?;
    let names = c_strings(recipe.step.inputs.iter().map(|input| &input.name))?;
    let (steps, mut handle) = (&nvvm.api.steps, ptr::null_mut());
    // SAFETY: the pointer is to a local.
    check(unsafe { (steps.create)(&mut handle) })
        .map_err(|it| format!("nvvmCreateProgram returned {it}"))?;
    let mut program = Program::new(nvvm, handle);
    let added = recipe.step.inputs.iter().zip(&names).try_for_each(|(input, name)| {
        let (is_lazy, code) = (input.kind == program::LAZY, &input.content);
        let name = Some(name.as_c_str()).filter(|name| !name.is_empty());
        program.note_module(is_lazy, code, name);
        let add = if is_lazy { steps.add_lazily } else { steps.add };
        // SAFETY: a live program, a slice, and a C string or null.
        check(unsafe {
            add(handle, code.as_ptr(), code.len(), name.map_or(ptr::null(), |it| it.as_ptr()))
        })
    });
    let result = added.and_then(|()| check(program.compile(options))).map_err(|status| {
        let log = program.real_output(Output::Log).unwrap_or_default();
        format!("libNVVM error {status}. {}", text(&log).trim())
    });
    // SAFETY: the program is ours, and not used again.
    unsafe { (steps.destroy)(&mut handle) };
    result
}
