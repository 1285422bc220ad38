use std::{
    ffi::{CString, c_char},
    ptr::null_mut,
};

use libloading::Library;

use super::{Api, Handle, call, load, text};

/// The driver, which compiles PTX.
pub struct Driver(&'static Library);

impl Driver {
    pub fn open() -> anyhow::Result<Self> {
        let library = load(&["libcuda.so.1"])?;
        // SAFETY: the signature is CUDA's.
        unsafe { call!(library, cuInit(0 => u32)) };
        Ok(Self(library))
    }

    fn device(&self, ordinal: i32) -> anyhow::Result<i32> {
        let mut device = 0;
        // SAFETY: the signature is CUDA's.
        unsafe { call!(self.0, cuDeviceGet(&mut device => *mut i32, ordinal => i32)) };
        Ok(device)
    }

    fn name(&self, ordinal: i32) -> anyhow::Result<String> {
        let (device, mut name) = (self.device(ordinal)?, [0; 256]);
        // SAFETY: the signature is CUDA's, and the buffer's size is stated.
        unsafe {
            call!(self.0, cuDeviceGetName(name.as_mut_ptr() => *mut u8, 256 => i32, device => i32));
        }
        Ok(text(&name))
    }
}

impl Api for Driver {
    fn devices(&self) -> anyhow::Result<Vec<String>> {
        let mut count = 0;
        // SAFETY: the signature is CUDA's.
        unsafe { call!(self.0, cuDeviceGetCount(&mut count => *mut i32)) };
        (0..count).map(|ordinal| self.name(ordinal)).collect()
    }

    fn build(&self, ordinal: usize, number: u32) -> anyhow::Result<()> {
        let ptx = CString::new(format!(
            ".version 6.0\n.target sm_50\n.address_size 64\n\
             .visible .global .u32 number = {number};\n.visible .entry probe() {{ ret; }}\n"
        ))?;
        let (library, device) = (self.0, self.device(ordinal as i32)?);
        let [mut context, mut module, mut function] = [null_mut(); 3];
        // SAFETY: the signatures are CUDA's, and each object is checked before it is used.
        unsafe {
            call!(library, cuDevicePrimaryCtxRetain(&mut context => *mut Handle, device => i32));
            call!(library, cuCtxSetCurrent(context => Handle));
            call!(library, cuModuleLoadData(
                &mut module => *mut Handle, ptx.as_ptr() => *const c_char,
            ));
            call!(library, cuModuleGetFunction(
                &mut function => *mut Handle, module => Handle, c"probe".as_ptr() => *const c_char,
            ));
            call!(library, cuModuleUnload(module => Handle));
        }
        Ok(())
    }
}

/// The run-time compiler of CUDA C++. It needs no device.
pub struct Nvrtc(&'static Library);

impl Nvrtc {
    pub fn open() -> anyhow::Result<Self> {
        load(&["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"]).map(Self)
    }
}

impl Api for Nvrtc {
    fn devices(&self) -> anyhow::Result<Vec<String>> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: the signature is NVRTC's.
        unsafe { call!(self.0, nvrtcVersion(&mut major => *mut i32, &mut minor => *mut i32)) };
        Ok(vec![format!("NVRTC {major}.{minor}")])
    }

    fn build(&self, _: usize, number: u32) -> anyhow::Result<()> {
        let source = format!("__global__ void probe(unsigned *out) {{ *out = {number}u; }}");
        let source = CString::new(source)?;
        let (library, mut program, mut size) = (self.0, null_mut(), 0);
        // SAFETY: the signatures are NVRTC's, and the program is checked before it is used.
        unsafe {
            call!(library, nvrtcCreateProgram(
                &mut program => *mut Handle, source.as_ptr() => *const c_char,
                c"probe.cu".as_ptr() => *const c_char,
                0 => i32, null_mut() => Handle, null_mut() => Handle,
            ));
            call!(library, nvrtcCompileProgram(program => Handle, 0 => i32, null_mut() => Handle));
            call!(library, nvrtcGetPTXSize(program => Handle, &mut size => *mut usize));
            call!(library, nvrtcDestroyProgram(&mut program => *mut Handle));
        }
        Ok(())
    }
}
