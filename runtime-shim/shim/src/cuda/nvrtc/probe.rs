//! Compiles a little CUDA C++, which needs no device.

use std::{ffi::CString, ptr};

use jitcache_drivers::{
    ffi::{Error, Opened, checked},
    nvrtc::{Api, LIBRARIES, Text},
};

use crate::kit::Probe;

pub const PROBE: Probe = Probe { devices, build };

fn open() -> Result<Api, Error> {
    Api::of(&Opened::first_of(&LIBRARIES)?)
}

fn devices() -> Result<Vec<String>, Error> {
    Ok(vec![format!("NVRTC {}", open()?.release())])
}

fn build(_: usize, number: u32) -> Result<(), Error> {
    let source = format!("__global__ void probe(unsigned *out) {{ *out = {number}u; }}");
    let (source, name) = (CString::new(source).unwrap_or_default(), Some(c"probe.cu".into()));
    let api = open()?;
    let mut program = api.program(&Text { source, name, headers: vec![], header_names: vec![] })?;
    // SAFETY: a live program, and no options.
    unsafe {
        checked("nvrtcCompileProgram", (api.compile)(program, 0, ptr::null()))?;
        checked("nvrtcDestroyProgram", (api.destroy)(&mut program))
    }
}
