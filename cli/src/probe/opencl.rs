use std::{
    ffi::{CString, c_char},
    ptr::null_mut,
};

use libloading::Library;

use super::{Api, Handle, call, check, handles, load, text};

const CL_DEVICE_TYPE_ALL: u64 = 0xffff_ffff;
const CL_DEVICE_NAME: u32 = 0x102b;
const CL_DRIVER_VERSION: u32 = 0x102d;

pub struct OpenCl {
    library: &'static Library,
    devices: Vec<Handle>,
}

impl OpenCl {
    pub fn open() -> anyhow::Result<Self> {
        let library = load(&["libOpenCL.so.1"])?;
        // SAFETY: the signature is OpenCL's, and the array holds `count` handles.
        let platforms = handles(|array, count| unsafe {
            call!(library, clGetPlatformIDs(*count => u32, array => *mut Handle, count => *mut u32));
            Ok(())
        });
        let devices_of = |platform| {
            // SAFETY: as above.
            handles(|array, count| unsafe {
                call!(library, clGetDeviceIDs(
                    platform => Handle, CL_DEVICE_TYPE_ALL => u64,
                    *count => u32, array => *mut Handle, count => *mut u32,
                ));
                Ok(())
            })
        };
        // OpenCL reports "there is none" as an error.
        let devices = platforms.unwrap_or_default().into_iter().flat_map(devices_of).flatten();
        Ok(Self { library, devices: devices.collect() })
    }

    fn info(&self, device: Handle, what: u32) -> anyhow::Result<String> {
        let mut buffer = [0; 1024];
        // SAFETY: the signature is OpenCL's, and the buffer's size is stated.
        unsafe {
            call!(self.library, clGetDeviceInfo(
                device => Handle, what => u32,
                buffer.len() => usize, buffer.as_mut_ptr() => *mut u8, null_mut() => *mut usize,
            ));
        }
        Ok(text(&buffer))
    }
}

impl Api for OpenCl {
    fn devices(&self) -> anyhow::Result<Vec<String>> {
        let name = |&device| {
            let name = self.info(device, CL_DEVICE_NAME)?;
            Ok(format!("{name}, driver {}", self.info(device, CL_DRIVER_VERSION)?))
        };
        self.devices.iter().map(name).collect()
    }

    fn build(&self, device: usize, number: u32) -> anyhow::Result<()> {
        let source = format!("kernel void probe(global uint *out) {{ *out = {number}u; }}");
        let source = CString::new(source)?;
        let (library, device, mut status) = (self.library, &self.devices[device], 0);
        // SAFETY: the signatures are OpenCL's, and each object is checked before it is used.
        unsafe {
            let context = call!(library, clCreateContext(
                null_mut() => Handle, 1 => u32, device => *const Handle,
                null_mut() => Handle, null_mut() => Handle, &mut status => *mut i32,
            ) -> Handle);
            check("clCreateContext", status)?;
            let program = call!(library, clCreateProgramWithSource(
                context => Handle, 1 => u32, &source.as_ptr() => *const *const c_char,
                null_mut() => *mut usize, &mut status => *mut i32,
            ) -> Handle);
            check("clCreateProgramWithSource", status)?;
            call!(library, clBuildProgram(
                program => Handle, 1 => u32, device => *const Handle,
                c"".as_ptr() => *const c_char, null_mut() => Handle, null_mut() => Handle,
            ));
            let kernel = call!(library, clCreateKernel(
                program => Handle, c"probe".as_ptr() => *const c_char, &mut status => *mut i32,
            ) -> Handle);
            check("clCreateKernel", status)?;
            call!(library, clReleaseKernel(kernel => Handle));
            call!(library, clReleaseProgram(program => Handle));
            call!(library, clReleaseContext(context => Handle));
        }
        Ok(())
    }
}
