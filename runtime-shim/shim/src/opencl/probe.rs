//! Builds a little OpenCL C.

use jitcache_drivers::{
    ffi::{Error, Opened},
    opencl::{Api, Context, Device, LOADER, Owned},
};
use opencl_sys::{CL_DEVICE_NAME, CL_DRIVER_VERSION};

use crate::kit::Probe;

pub const PROBE: Probe = Probe { devices, build };

/// An old loader lacks some functions, but none that this calls.
fn open() -> Result<Api, Error> {
    Ok(Api::of(&Opened::first_of(&[LOADER])?).0)
}

fn devices() -> Result<Vec<String>, Error> {
    let api = &open()?;
    let name = |it: Device| {
        format!(
            "{}, driver {}",
            it.text(api, CL_DEVICE_NAME).trim(),
            it.text(api, CL_DRIVER_VERSION)
        )
    };
    Ok(Device::all(api).into_iter().map(name).collect())
}

fn build(device: usize, number: u32) -> Result<(), Error> {
    let source = format!("kernel void probe(global uint *out) {{ *out = {number}u; }}");
    let failed = |function| move |status| Error::Failed(function, status);
    let api = &open()?;
    let device = Device::all(api)[device];
    let context = Owned::context(api, device).map_err(failed("clCreateContext"))?;
    let program = Owned::from_source(api, Context(context.as_raw()), source.as_bytes())
        .map_err(failed("clCreateProgramWithSource"))?;
    program.program().build(api, &[device], Some(c"")).map_err(failed("clBuildProgram"))?;
    Owned::kernel(api, program.program(), c"probe").map(drop).map_err(failed("clCreateKernel"))
}
