//! NVRTC.

use std::{
    ffi::{c_char, c_int},
    path::{Path, PathBuf},
};

use jitcache_drivers::{
    compilers::NVRTC,
    ffi::{Handle, Strings},
};
use jitcache_flow::{
    Bypass, Reason,
    identity::{files_in, is_named, libraries_near, loaded_libraries},
};

use super::{
    settings::{flags, refuse_option},
    targets,
};
use crate::{
    kit::{Backend, Probe, handlers, path_of},
    preload::{Api, hooks},
    rtc::{self, Dialect, Options, ours, probe},
};

pub static BACKEND: Backend = Backend {
    name: "nvrtc",
    hooks: &[&API],
    replay: |recipe, filter| {
        targets::replay(recipe, filter, |recipe, options| rtc::replay(&DIALECT, recipe, options))
    },
    probe: Some(Probe {
        devices: || probe::devices(&DIALECT),
        build: |_, number| probe::build(&DIALECT, number),
    }),
};

static DIALECT: Dialect = Dialect {
    backend: "nvrtc/compile",
    prefix: "nvrtc",
    libraries: &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"],
    table: &NVRTC,
    hooks: HOOKS,
    unaffected: &[
        "GetErrorString",
        "GetNumSupportedArchs",
        "GetSupportedArchs",
        "GetBundledHeadersInfo",
        "GetPCH",
        "SetPCH",
    ],
    parts: builtins,
    options_in: "_FLAGS",
    refuse: |options| options.iter().try_for_each(|option| refuse(option)),
    device: |_| Ok(None),
    keeps_paths,
    name_is_path: true,
    uncached: |release| {
        let numbers = release.split('.').map(|it| it.parse().unwrap_or(0));
        numbers.ge([12, 9]).then_some(c"--no-cache")
    },
    too_late: Some(8),
    probe_option: None,
};

const INTERNAL_ERROR: isize = 11;

static API: Api =
    Api { hooks: HOOKS, libraries: &["libnvrtc"], missing: INTERNAL_ERROR, admits: |_| true };

hooks!(API, HOOKS:
    nvrtcCreateProgram => create,
    nvrtcDestroyProgram => ours::destroy,
    nvrtcAddNameExpression => ours::add_expression,
    nvrtcSetFlowCallback => ours::set_callback,
    nvrtcCompileProgram => ours::compile,
    nvrtcGetLoweredName => ours::lowered_name,
    nvrtcGetCUBINSize => ours::cubin_size,
    nvrtcGetCUBIN => ours::cubin,
    nvrtcGetPTXSize => ours::ptx_size,
    nvrtcGetPTX => ours::ptx,
    nvrtcGetLTOIRSize => ours::lto_size,
    nvrtcGetLTOIR => ours::lto,
    nvrtcGetNVVMSize => ours::lto_size,
    nvrtcGetNVVM => ours::lto,
    nvrtcGetOptiXIRSize => ours::optix_size,
    nvrtcGetOptiXIR => ours::optix,
    nvrtcGetTileIRSize => ours::tile_size,
    nvrtcGetTileIR => ours::tile,
    nvrtcGetProgramLogSize => ours::log_size,
    nvrtcGetProgramLog => ours::log,
);

handlers! {
    fn create(
        program: *mut Handle, source: *const c_char, name: *const c_char, count: c_int,
        headers: Strings, names: Strings
    ) = rtc::create(&DIALECT);
}

/// The library with the built-in headers, which NVRTC loads by name when it first compiles.
fn builtins(path: &Path, release: &str) -> Vec<PathBuf> {
    let kind = if is_named(path, &["libnvrtc.alt"]) { ".alt" } else { "" };
    let name = format!("libnvrtc-builtins{kind}.so.{release}");
    let mut found = files_in(path.parent().unwrap_or(path), &[&name]);
    found.extend(loaded_libraries().into_iter().filter(|path| is_named(path, &[&name])));
    if found.is_empty() { libraries_near(path, &[&name]) } else { found }
}

/// The first compile with bundled headers installs them. From then on they are files like any other.
fn refuse(option: &[u8]) -> Result<(), Bypass> {
    match option.strip_prefix(b"--use-bundled-headers=").map(path_of) {
        Some(folder) if folder.join(".nvrtc_headers_version").is_file() => Ok(()),
        Some(_) => Err(Reason::SideEffect.because("NVRTC installs its bundled headers")),
        None => refuse_option(option),
    }
}

/// Debug information and the intermediate forms do.
fn keeps_paths(options: &Options<'_>) -> bool {
    let debug = ["G", "device-debug", "lineinfo", "generate-line-info"];
    let forms = ["dlto", "dlink-time-opt", "optix-ir", "enable-tile", "tile-only", "default-tile"];
    let mut flags = options.iter().flat_map(|option| flags(option));
    flags.any(|flag| debug.contains(&flag) || forms.contains(&flag))
}
