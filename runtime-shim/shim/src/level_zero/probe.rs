//! Builds a little SPIR-V.

use std::ptr::null_mut;

use jitcache_drivers::{
    ffi::{Error, Opened, checked, text},
    level_zero::{Application, Gpu, LOADER, Loader, ModuleDescription, SPIRV},
};

use crate::kit::Probe;

pub const PROBE: Probe = Probe { devices, build };

fn open() -> Result<(Application, Loader), Error> {
    let library = Opened::first_of(&[LOADER])?;
    Ok((Application::of(&library)?, Loader::of(&library)?))
}

fn devices() -> Result<Vec<String>, Error> {
    let (application, loader) = open()?;
    // SAFETY: the device is this loader's.
    let name = |gpu: Gpu<'_>| match unsafe { loader.device(gpu.handle()) } {
        Ok((properties, _)) => Ok(text(&properties.name)),
        Err(status) => Err(Error::Failed("zeDeviceGetProperties", status)),
    };
    application.gpus()?.into_iter().map(name).collect()
}

fn build(device: usize, number: u32) -> Result<(), Error> {
    let (application, loader) = open()?;
    let gpu = application.gpus()?[device];
    let code: Vec<_> = spirv(number).into_iter().flat_map(u32::to_le_bytes).collect();
    let description =
        ModuleDescription { flags: c"".as_ptr(), ..ModuleDescription::new(SPIRV, &code) };
    // SAFETY: the loader's handles, and a module that is checked before it is used.
    gpu.in_context(|context| unsafe {
        let (create, mut module) = (application.create_module, null_mut());
        checked(
            "zeModuleCreate",
            create(context, gpu.handle(), &description, &mut module, null_mut()),
        )?;
        checked("zeModuleDestroy", (loader.destroy_module)(module))
    })?
}

/// A module with one empty kernel, and `number` as an unused constant.
fn spirv(number: u32) -> Vec<u32> {
    let [void, signature, integer, constant, kernel, label, bound] = [1, 2, 3, 4, 5, 6, 7];
    let name = [*b"prob", *b"e\0\0\0"].map(u32::from_le_bytes);
    let instructions: [(u32, &[u32]); _] = [
        (17, &[4]),                           // Capability Addresses
        (17, &[6]),                           // Capability Kernel
        (14, &[2, 2]),                        // MemoryModel Physical64 OpenCL
        (15, &[6, kernel, name[0], name[1]]), // EntryPoint Kernel
        (3, &[3, 102_000]),                   // Source OpenCL_C 1.2
        (19, &[void]),                        // TypeVoid
        (33, &[signature, void]),             // TypeFunction
        (21, &[integer, 32, 0]),              // TypeInt
        (43, &[integer, constant, number]),   // Constant
        (54, &[void, kernel, 0, signature]),  // Function
        (248, &[label]),                      // Label
        (253, &[]),                           // Return
        (56, &[]),                            // FunctionEnd
    ];
    let mut words = vec![0x0723_0203, 0x0001_0000, 0, bound, 0];
    for (opcode, operands) in instructions {
        words.push((operands.len() as u32 + 1) << 16 | opcode);
        words.extend(operands);
    }
    words
}
