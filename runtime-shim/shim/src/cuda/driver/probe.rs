//! Loads a little PTX.

use std::ptr::null_mut;

use jitcache_drivers::{
    cuda::{Api, Context, Gpu, LIBRARY},
    ffi::{Error, Opened, checked},
};

use crate::kit::Probe;

pub const PROBE: Probe = Probe { devices, build };

fn start() -> Result<(Api, Vec<Gpu>), Error> {
    let api = Api::of(&Opened::first_of(&[LIBRARY])?)?;
    api.start()?;
    let gpus = api.list_gpus().unwrap_or_default();
    Ok((api, gpus))
}

fn devices() -> Result<Vec<String>, Error> {
    Ok(start()?.1.into_iter().map(|gpu| gpu.name).collect())
}

fn build(device: usize, number: u32) -> Result<(), Error> {
    let ptx = format!(
        ".version 6.0\n.target sm_50\n.address_size 64\n\
         .visible .global .u32 number = {number};\n.visible .entry probe() {{ ret; }}\n\0"
    );
    let (api, gpus) = start()?;
    let _context = Context::on(&api, &gpus[device])?;
    let (mut module, mut kernel) = (null_mut(), null_mut());
    // SAFETY: C strings, no options, and a module that is checked before it is used.
    unsafe {
        let status = (api.load_module)(&mut module, ptx.as_ptr(), 0, null_mut(), null_mut());
        checked("cuModuleLoadDataEx", status)?;
        checked("cuModuleGetFunction", (api.function)(&mut kernel, module, c"probe".as_ptr()))
    }
}
