//! hipRTC, in `libhiprtc` or in `libamdhip64`.

mod device;
mod link;

use std::{
    ffi::{c_char, c_int},
    path::{Path, PathBuf},
};

use jitcache_drivers::{
    compilers::HIPRTC,
    ffi::{Handle, Strings},
};
use jitcache_flow::{
    identity::opencl::refuse_side_effects,
    identity::{is_named, loaded_libraries},
    recipe::Recipe,
};

use self::link::{Kinds, Values};
use crate::{
    kit::{Backend, DeviceFilter, Probe, c_strings, handlers},
    preload::{Api, Library, hooks},
    rtc::{self, Dialect, Options, ours, probe},
};

pub static BACKEND: Backend = Backend {
    name: "hiprtc",
    hooks: &[&API],
    replay,
    probe: Some(Probe {
        devices: || probe::devices(&DIALECT),
        build: |_, number| probe::build(&DIALECT, number),
    }),
};

static DIALECT: Dialect = Dialect {
    backend: "hiprtc/compile",
    prefix: "hiprtc",
    libraries: &["libhiprtc.so", "libhiprtc.so.7", "libhiprtc.so.6"],
    table: &HIPRTC,
    hooks: HOOKS,
    unaffected: &["GetErrorString"],
    parts: compiler,
    options_in: "_COMPILE_OPTIONS_APPEND",
    refuse: |options| words(options).try_for_each(refuse_side_effects),
    device: |options| words(options).find_map(target).is_none().then(device::current).transpose(),
    keeps_paths: |options| {
        words(options).any(|word| word.starts_with(b"-g") || word == b"-fgpu-rdc")
    },
    // It writes the source to a temporary folder, under that name.
    name_is_path: false,
    uncached: |_| None,
    too_late: None,
    probe_option: Some(c"--offload-arch=gfx90a"),
};

const INTERNAL_ERROR: isize = 11;

static API: Api =
    Api { hooks: HOOKS, libraries: HIPRTC.libraries, missing: INTERNAL_ERROR, admits: |_| true };

hooks!(API, HOOKS:
    hiprtcCreateProgram => create,
    hiprtcDestroyProgram => ours::destroy,
    hiprtcAddNameExpression => ours::add_expression,
    hiprtcCompileProgram => ours::compile,
    hiprtcGetLoweredName => ours::lowered_name,
    hiprtcGetCodeSize => ours::code_size,
    hiprtcGetCode => ours::code,
    hiprtcGetBitcodeSize => ours::bitcode_size,
    hiprtcGetBitcode => ours::bitcode,
    hiprtcGetProgramLogSize => ours::log_size,
    hiprtcGetProgramLog => ours::log,
    hiprtcLinkCreate => link_create,
    hiprtcLinkAddData => link_add_data,
    hiprtcLinkAddFile => link_add_file,
    hiprtcLinkComplete => link_complete,
    hiprtcLinkDestroy => link_destroy,
);

handlers! {
    fn create(
        program: *mut Handle, source: *const c_char, name: *const c_char, count: c_int,
        headers: Strings, names: Strings
    ) = rtc::create(&DIALECT);
    fn link_create(count: u32, kinds: Kinds, values: Values, link: *mut Handle) = link::create(&DIALECT);
    fn link_add_data(
        link: Handle, kind: u32, data: *const u8, size: usize, name: *const c_char, count: u32,
        kinds: Kinds, values: Values
    ) = link::add_data;
    fn link_add_file(
        link: Handle, kind: u32, path: *const c_char, count: u32, kinds: Kinds, values: Values
    ) = link::add_file;
    fn link_complete(link: Handle, start: *mut *const u8, size: *mut usize) = link::complete;
    fn link_destroy(link: Handle) = link::destroy;
}

/// comgr, which hipRTC loads when it creates a program, and the parts of LLVM that lie beside that.
fn compiler(_: &Path, _: &str) -> Vec<PathBuf> {
    let loaded: Vec<_> =
        loaded_libraries().iter().filter_map(|it| it.canonicalize().ok()).collect();
    let comgr = || loaded.iter().filter(|path| is_named(path, &["libamd_comgr"]));
    let is_part = |path: &&PathBuf| {
        is_named(path, &["libLLVM", "libclang", "liblld"])
            && comgr().any(|it| it.parent() == path.parent())
    };
    comgr().chain(loaded.iter().filter(is_part)).cloned().collect()
}

fn words<'a>(options: &'a Options<'_>) -> impl Iterator<Item = &'a [u8]> {
    options.iter().flat_map(|option| option.split(u8::is_ascii_whitespace))
}

/// The GPU that an option names.
fn target(word: &[u8]) -> Option<&[u8]> {
    let flags = ["--offload-arch=", "--gpu-architecture="];
    flags.iter().find_map(|it| word.strip_prefix(it.as_bytes())).filter(|it| it.starts_with(b"gfx"))
}

fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let (options, is_link) = (&recipe.step.options, recipe.step.action == "link");
    let gpu = match options.iter().find_map(|option| target(option)).filter(|_| !is_link) {
        Some(named) => String::from_utf8_lossy(named).into_owned(),
        None => {
            Library::load([Path::new("libamdhip64.so")]);
            device::current().map_err(|bypass| bypass.to_string())?
        }
    };
    match filter.takes(&format!("AMD {gpu}")) {
        false => Ok(0),
        true if is_link => link::replay(&DIALECT, recipe).map(|()| 1),
        true => rtc::replay(&DIALECT, recipe, &c_strings(options)?).map(|()| 1),
    }
}
