//! nvJitLink.

mod linker;

use std::{
    ffi::{CString, c_char},
    ptr,
};

use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status, Strings, check, list, pointers, string, strings},
    nvjitlink::{INDEX, Output},
};
use jitcache_flow::{Bypass, Reason, recipe::Recipe};

use self::linker::{JitLink, NvJitLink};
use super::targets;
use crate::{
    kit::{Backend, Real, Registry, handlers, library_of},
    link::{Input, Session},
    preload::{Address, Api, Hook, Library, export, route_linked},
};

pub static BACKEND: Backend = Backend {
    name: "nvjitlink",
    hooks: &[&API],
    replay: |recipe, filter| targets::replay(recipe, filter, replay),
    probe: None,
};

const INTERNAL_ERROR: isize = 6;

static API: Api =
    Api { hooks: HOOKS, libraries: &["libnvJitLink"], missing: INTERNAL_ERROR, admits: |_| true };

static SESSIONS: Registry<Session<JitLink>> = Registry::new();

/// The header calls each function by a name with its release in it, such as
/// `__nvJitLinkCreate_12_4`, and a library has those of all earlier releases too.
macro_rules! versioned_hooks {
    ($releases:tt $($name:literal => $handler:path,)*) => {
        static HOOKS: &[&Hook] = [$(versioned_hooks!(@all $releases $name $handler)),*].as_flattened();
    };
    (@all [$($release:literal)*] $name:literal $handler:path) => {[
        versioned_hooks!(@one concat!("nvJitLink", $name), $handler),
        $(versioned_hooks!(@one concat!("__nvJitLink", $name, "_", $release), $handler),)*
    ]};
    (@one $symbol:expr, $handler:path) => {{
        static HOOK: Hook = Hook::new(concat!($symbol, "\0"), &API, $handler as Address);
        export!(exported as $symbol, route_linked, HOOK);
        &HOOK
    }};
}

versioned_hooks! {
    [
        "12_0" "12_1" "12_2" "12_3" "12_4" "12_5" "12_6" "12_7" "12_8" "12_9"
        "13_0" "13_1" "13_2" "13_3" "13_4" "13_5" "13_6" "13_7" "13_8" "13_9"
    ]
    "Create" => ours::create,
    "Destroy" => ours::destroy,
    "AddData" => ours::add_data,
    "AddFile" => ours::add_file,
    "Complete" => ours::complete,
    "GetLinkedCubinSize" => ours::cubin_size,
    "GetLinkedCubin" => ours::cubin,
    "GetLinkedPtxSize" => ours::ptx_size,
    "GetLinkedPtx" => ours::ptx,
    "GetLinkedLTOIRSize" => ours::lto_size,
    "GetLinkedLTOIR" => ours::lto,
    "GetErrorLogSize" => ours::errors_size,
    "GetErrorLog" => ours::errors,
    "GetInfoLogSize" => ours::information_size,
    "GetInfoLog" => ours::information,
}

mod ours {
    use super::*;

    handlers! {
        fn create(link: *mut Handle, count: u32, options: Strings) = super::create;
        fn destroy(link: *mut Handle) = super::destroy;
        fn add_data(link: Handle, kind: u32, data: *const u8, size: usize, name: *const c_char) =
            super::add_data;
        fn add_file(link: Handle, kind: u32, path: *const c_char) = super::add_file;
        fn complete(link: Handle) = super::complete;
        fn cubin_size(link: Handle, size: *mut usize) = size_of_output(Output::Cubin);
        fn cubin(link: Handle, to: *mut u8) = copy_output(Output::Cubin);
        fn ptx_size(link: Handle, size: *mut usize) = size_of_output(Output::Ptx);
        fn ptx(link: Handle, to: *mut u8) = copy_output(Output::Ptx);
        fn lto_size(link: Handle, size: *mut usize) = size_of_output(Output::Lto);
        fn lto(link: Handle, to: *mut u8) = copy_output(Output::Lto);
        fn errors_size(link: Handle, size: *mut usize) = size_of_output(Output::Errors);
        fn errors(link: Handle, to: *mut u8) = copy_output(Output::Errors);
        fn information_size(link: Handle, size: *mut usize) = size_of_output(Output::Information);
        fn information(link: Handle, to: *mut u8) = copy_output(Output::Information);
    }
}

// Each handler is unsafe to call, and takes the arguments of the function that it stands for.

unsafe fn create(real: &Real<'_>, link: *mut Handle, count: u32, all: Strings) -> Option<Status> {
    let library = NvJitLink::of(Library::containing(real.address)?, HOOKS)?;
    // SAFETY: the application's arguments. A call that succeeds has set the handle.
    unsafe {
        let status = (library.api.steps.create)(link, count, all);
        if let Some(options) = strings(all, count).filter(|_| status == SUCCESS) {
            SESSIONS.insert(*link, Session::new(JitLink::new(library, *link, options)));
        }
        Some(status)
    }
}

unsafe fn destroy(_: &Real<'_>, link: *mut Handle) -> Option<Status> {
    // SAFETY: the application's pointer, and a live linker of that library.
    unsafe {
        SESSIONS.remove(*link.as_ref()?, |known| (known.linker.library.api.steps.destroy)(link))
    }
}

fn refuse_index(kind: u32) -> Result<(), Bypass> {
    if kind == INDEX { Err(Reason::HiddenInput.because("an index of libraries")) } else { Ok(()) }
}

unsafe fn add_data(
    _: &Real<'_>,
    link: Handle,
    kind: u32,
    data: *const u8,
    size: usize,
    name: *const c_char,
) -> Option<Status> {
    // SAFETY: the application's arguments, for the linker's library.
    SESSIONS.with(link, |session| unsafe {
        let content = list(data, size).unwrap_or_default();
        session.add(
            || refuse_index(kind).and_then(|()| Input::new(kind, content, string(name))),
            |linker| (linker.library.api.steps.add_data)(link, kind, data, size, name),
        )
    })
}

unsafe fn add_file(_: &Real<'_>, link: Handle, kind: u32, path: *const c_char) -> Option<Status> {
    // SAFETY: the application's arguments, for the linker's library.
    SESSIONS.with(link, |session| unsafe {
        session.add(
            || refuse_index(kind).and_then(|()| Input::from_file(kind, string(path))),
            |linker| (linker.library.api.steps.add_file)(link, kind, path),
        )
    })
}

unsafe fn complete(_: &Real<'_>, link: Handle) -> Option<Status> {
    SESSIONS.with(link, Session::complete)
}

/// What a hit holds for `output`. Otherwise the real linker is made ready to answer.
fn answer(session: &mut Session<JitLink>, output: Output, is_valid: bool) -> Option<bytes::Bytes> {
    let is_binary = session.is_complete_hit() && output == session.linker.main_output();
    let stored = session.hit().filter(|_| is_valid).and_then(|artifact| {
        if is_binary { Some(artifact.binary()) } else { artifact.part(output.name()) }
    });
    stored.cloned().or_else(|| session.catch_up().ok().and(None))
}

unsafe fn size_of_output(
    _: &Real<'_>,
    output: Output,
    link: Handle,
    size: *mut usize,
) -> Option<Status> {
    // SAFETY: the application's arguments, for the linker's library.
    SESSIONS.with(link, |session| unsafe {
        let Some(bytes) = answer(session, output, !size.is_null()) else {
            return Some((session.linker.library.api.getter(output)?.size)(link, size));
        };
        *size = bytes.len();
        Some(SUCCESS)
    })?
}

unsafe fn copy_output(_: &Real<'_>, output: Output, link: Handle, to: *mut u8) -> Option<Status> {
    // SAFETY: the application's arguments. Its buffer has the size that we gave.
    SESSIONS.with(link, |session| unsafe {
        let Some(bytes) = answer(session, output, !to.is_null()) else {
            return Some((session.linker.library.api.getter(output)?.bytes)(link, to));
        };
        to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        // nvJitLink ends a log with a NUL even where the size leaves it out.
        if matches!(output, Output::Errors | Output::Information) && !bytes.ends_with(b"\0") {
            *to.add(bytes.len()) = 0;
        }
        Some(SUCCESS)
    })?
}

/// Links a recipe's inputs with `options`.
fn replay(recipe: &Recipe, options: &[CString]) -> Result<(), String> {
    let library =
        NvJitLink::of(library_of(recipe, &[])?, HOOKS).ok_or("the library is not nvJitLink")?;
    let (mut link, list) = (ptr::null_mut(), pointers(options));
    // SAFETY: a list of C strings.
    check(unsafe { (library.api.steps.create)(&mut link, list.len() as u32, list.as_ptr()) })
        .map_err(|status| format!("nvJitLinkCreate failed with {status}"))?;
    let mut session = Session::new(JitLink::new(library, link, options.to_vec()));
    let result = session.replay(&recipe.step);
    // SAFETY: the linker is ours, and not used again.
    unsafe { (library.api.steps.destroy)(&mut link) };
    result
}
