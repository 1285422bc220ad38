use std::{
    ffi::c_char,
    ptr::{null, null_mut},
};

use libloading::Library;

use super::{Api, Handle, call, handles, load, text};

const DEVICE_PROPERTIES: u32 = 0x3;
const CONTEXT_DESC: u32 = 0xd;
const MODULE_DESC: u32 = 0x1b;
const FORMAT_SPIRV: u32 = 0;

/// A structure of the API: its type, no extensions, and its own members.
#[repr(C)]
struct Tagged<T>(u32, Handle, T);

#[repr(C)]
struct DeviceProperties {
    numbers: [u8; 96],
    name: [u8; 256],
}

#[repr(C)]
struct ModuleDescription {
    format: u32,
    size: usize,
    input: *const u32,
    options: *const c_char,
    constants: *const u8,
}

pub struct LevelZero {
    library: &'static Library,
    /// Each with its driver.
    devices: Vec<(Handle, Handle)>,
}

impl LevelZero {
    pub fn open() -> anyhow::Result<Self> {
        let library = load(&["libze_loader.so.1"])?;
        // SAFETY: the signatures are Level Zero's, and the array holds `count` handles.
        let drivers = handles(|array, count| unsafe {
            call!(library, zeInit(0 => u32));
            call!(library, zeDriverGet(count => *mut u32, array => *mut Handle));
            Ok(())
        })?;
        let mut devices = Vec::new();
        for driver in drivers {
            // SAFETY: as above.
            let found = handles(|array, count| unsafe {
                call!(library, zeDeviceGet(
                    driver => Handle, count => *mut u32, array => *mut Handle,
                ));
                Ok(())
            })?;
            devices.extend(found.into_iter().map(|device| (driver, device)));
        }
        Ok(Self { library, devices })
    }
}

impl Api for LevelZero {
    fn devices(&self) -> anyhow::Result<Vec<String>> {
        let name = |&(_, device)| {
            let blank = DeviceProperties { numbers: [0; _], name: [0; _] };
            let mut properties = Tagged(DEVICE_PROPERTIES, null_mut(), blank);
            // SAFETY: the signature and the structure's size are Level Zero's.
            unsafe {
                call!(self.library, zeDeviceGetProperties(
                    device => Handle, &mut properties => *mut Tagged<DeviceProperties>,
                ));
            }
            Ok(text(&properties.2.name))
        };
        self.devices.iter().map(name).collect()
    }

    fn build(&self, device: usize, number: u32) -> anyhow::Result<()> {
        let (library, (driver, device), words) =
            (self.library, self.devices[device], spirv(number));
        let description = ModuleDescription {
            format: FORMAT_SPIRV,
            size: size_of_val(&words[..]),
            input: words.as_ptr(),
            options: c"".as_ptr(),
            constants: null(),
        };
        let [mut context, mut module] = [null_mut(); 2];
        // SAFETY: the signatures and structures are Level Zero's, and each object is checked before
        // it is used.
        unsafe {
            call!(library, zeContextCreate(
                driver => Handle, &Tagged(CONTEXT_DESC, null_mut(), 0) => *const Tagged<u32>,
                &mut context => *mut Handle,
            ));
            call!(library, zeModuleCreate(
                context => Handle, device => Handle,
                &Tagged(MODULE_DESC, null_mut(), description) => *const Tagged<ModuleDescription>,
                &mut module => *mut Handle, null_mut() => *mut Handle,
            ));
            call!(library, zeModuleDestroy(module => Handle));
            call!(library, zeContextDestroy(context => Handle));
        }
        Ok(())
    }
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
