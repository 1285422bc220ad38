//! Compiles a little LLVM IR, which needs no device.

use std::ptr;

use jitcache_drivers::{
    ffi::{Error, Opened, checked},
    nvvm::{Api, LIBRARIES},
};

use crate::kit::Probe;

pub const PROBE: Probe = Probe { devices, build };

fn open() -> Result<Api, Error> {
    Api::of(&Opened::first_of(&LIBRARIES)?)
}

fn devices() -> Result<Vec<String>, Error> {
    Ok(vec![format!("libNVVM {}", open()?.release())])
}

fn build(_: usize, number: u32) -> Result<(), Error> {
    let module = format!(
        "target triple = \"nvptx64-nvidia-cuda\"\n\
         target datalayout = \"e-i64:64-i128:128-v16:16-v32:32-n16:32:64\"\n\
         define i32 @probe() {{ ret i32 {number} }}\n\
         !nvvmir.version = !{{!0}}\n!0 = !{{i32 2, i32 0}}\n"
    );
    let (steps, mut program) = (open()?.steps, ptr::null_mut());
    // SAFETY: a slice, no options, and a program that is checked before it is used.
    unsafe {
        checked("nvvmCreateProgram", (steps.create)(&mut program))?;
        let status = (steps.add)(program, module.as_ptr(), module.len(), ptr::null());
        checked("nvvmAddModuleToProgram", status)?;
        checked("nvvmCompileProgram", (steps.compile)(program, 0, ptr::null()))?;
        checked("nvvmDestroyProgram", (steps.destroy)(&mut program))
    }
}
