//! The program manager's backend for OpenCL. It opens the loader when it is first needed.
//!
//! Device globals need Intel's extensions for unified shared memory and for global variables.

mod api;
mod devices;

use std::ffi::c_char;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use jitcache_flow::opencl::Target;
use jitcache_flow::{Bypass, Description};
use jitcache_image::Format;
use opencl_sys::{
    CL_BUILD_PROGRAM_FAILURE, CL_COMPILE_PROGRAM_FAILURE,
    CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL, CL_LINK_PROGRAM_FAILURE, CL_PROGRAM_BINARIES,
    CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_BUILD_LOG, CL_TRUE,
};

pub use api::Handle;
use api::{Api, Raw, c_string, check, query, text};
pub use devices::{LOADER, OpenClDevice, devices};

use crate::backend::{Backend, Job, Place};
use crate::device::Device;
use crate::error::{Error, Result};

const NULL: Raw = null_mut();

type Allocate = unsafe extern "C" fn(Raw, Raw, Raw, usize, u32, *mut i32) -> Raw;
type Free = unsafe extern "C" fn(Raw, Raw) -> i32;
type CopyMemory = unsafe extern "C" fn(Raw, u32, Raw, Raw, usize, u32, Raw, Raw) -> i32;
type CopyVariable =
    unsafe extern "C" fn(Raw, Raw, *const c_char, u32, usize, usize, Raw, u32, Raw, Raw) -> i32;

/// An OpenCL context on one device, with an in-order queue.
pub struct OpenCl {
    api: &'static Api,
    device: OpenClDevice,
    facts: [Device; 1],
    target: std::result::Result<Target, Bypass>,
    queue: Handle,
    context: Arc<Handle>,
}

/// Unified shared memory on the device.
pub struct Memory {
    address: usize,
    size: usize,
    free: Free,
    context: Arc<Handle>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it was allocated in this context, and the call waits for the kernels that use it.
        unsafe { (self.free)(self.context.as_raw(), with_exposed_provenance_mut(self.address)) };
    }
}

impl OpenCl {
    /// A new context.
    pub fn new(device: &OpenClDevice) -> Result<Self> {
        let api = device.api;
        // SAFETY: the list is one valid device.
        let context = Handle::new("clCreateContext", api.clReleaseContext, |status| unsafe {
            (api.clCreateContext)(NULL, 1, &device.raw, NULL, NULL, status)
        })?;
        // SAFETY: the device is the context's.
        let queue =
            Handle::new("clCreateCommandQueue", api.clReleaseCommandQueue, |status| unsafe {
                (api.clCreateCommandQueue)(context.as_raw(), device.raw, 0, status)
            })?;
        let (facts, target) = ([device.facts()], Target::identify(device, device.start.clone()));
        Ok(Self { api, device: device.clone(), facts, target, queue, context: context.into() })
    }

    pub fn context(&self) -> &Handle {
        &self.context
    }

    /// The queue that host copies go through. They wait for what was enqueued before them.
    pub fn queue(&self) -> &Handle {
        &self.queue
    }

    /// Runs one work-item of `kernel`, and waits for it.
    ///
    /// # Safety
    ///
    /// `kernel` must be a kernel of this context, with sound arguments. On a CPU it runs in this
    /// process.
    pub unsafe fn run_single_task(&self, kernel: &Handle) -> Result<()> {
        let (api, queue) = (self.api, self.queue.as_raw());
        // SAFETY: the caller's promise, and one dimension has one size.
        check("clEnqueueNDRangeKernel", unsafe {
            (api.clEnqueueNDRangeKernel)(queue, kernel.as_raw(), 1, NULL, &1, NULL, 0, NULL, NULL)
        })?;
        // SAFETY: the queue is ours.
        check("clFinish", unsafe { (api.clFinish)(queue) })
    }

    /// A program from SPIR-V or from a native binary.
    fn create(&self, image: &[u8]) -> Result<Handle> {
        let (api, context) = (self.api, self.context.as_raw());
        let (device, bytes, size) = (&self.device.raw, image.as_ptr(), image.len());
        // SAFETY: `bytes` and `size` are a slice, which the driver copies.
        Handle::new("creating a program", api.clReleaseProgram, |status| unsafe {
            match Format::identify(image) {
                Some(Format::Spirv) => (api.clCreateProgramWithIL)(context, bytes, size, status),
                _ => {
                    (api.clCreateProgramWithBinary)(context, 1, device, &size, &bytes, NULL, status)
                }
            }
        })
    }

    fn build_one(&self, program: Handle, job: &Job<'_>) -> Result<Handle> {
        let (api, options) = (self.api, c_string(&job.options.joined())?);
        // SAFETY: the program is for this device, and with no callback the call blocks.
        let status = unsafe {
            (api.clBuildProgram)(
                program.as_raw(),
                1,
                &self.device.raw,
                options.as_ptr(),
                NULL,
                NULL,
            )
        };
        self.check_build("clBuildProgram", status, Some(&program))?;
        Ok(program)
    }

    fn compile_and_link(&self, programs: &[Handle], job: &Job<'_>) -> Result<Handle> {
        let (api, device) = (self.api, &self.device.raw);
        let (compile, link) = (c_string(&job.options.compile)?, c_string(&job.options.link)?);
        for program in programs {
            // SAFETY: the program is for this device, and with no callback the call blocks.
            let status = unsafe {
                let (program, options) = (program.as_raw(), compile.as_ptr());
                (api.clCompileProgram)(program, 1, device, options, 0, NULL, NULL, NULL, NULL)
            };
            self.check_build("clCompileProgram", status, Some(program))?;
        }
        let inputs: Vec<_> = programs.iter().map(Handle::as_raw).collect();
        let (context, count, mut status) = (self.context.as_raw(), inputs.len() as u32, 0);
        // SAFETY: as above, for `count` programs.
        let linked = unsafe {
            let (options, inputs) = (link.as_ptr(), inputs.as_ptr());
            (api.clLinkProgram)(context, 1, device, options, count, inputs, NULL, NULL, &mut status)
        };
        let linked = Handle::adopt(linked, api.clReleaseProgram);
        self.check_build("clLinkProgram", status, linked.as_ref())?;
        linked.ok_or_else(|| Error::Backend("clLinkProgram returned nothing".into()))
    }

    fn check_build(&self, call: &str, status: i32, program: Option<&Handle>) -> Result<()> {
        let (CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE) =
            status
        else {
            return check(call, status);
        };
        let (ask, device) = (self.api.clGetProgramBuildInfo, self.device.raw);
        Err(Error::Compile(text(program.and_then(|program| {
            // SAFETY: the program is for this device, and `query` passes room for `size` bytes.
            query(|size, into, total| unsafe {
                ask(program.as_raw(), device, CL_PROGRAM_BUILD_LOG, size, into, total)
            })
        }))))
    }

    /// A blocking copy between the device and `size` bytes at `host`.
    ///
    /// # Safety
    ///
    /// Those bytes must be readable, and writable unless `to_device`.
    unsafe fn copy(
        &self,
        place: Place<'_, Self>,
        offset: usize,
        (host, size): (Raw, usize),
        to_device: bool,
    ) -> Result<()> {
        let (api, platform, queue) = (self.api, self.device.platform, self.queue.as_raw());
        let status = match place {
            Place::Memory(memory) => {
                assert!(offset <= memory.size && size <= memory.size - offset);
                let device = with_exposed_provenance_mut(memory.address + offset);
                let (to, from) = if to_device { (device, host) } else { (host, device) };
                // SAFETY: the extension gives the function this type, and both ranges are valid.
                unsafe {
                    let copy: CopyMemory = api.extension(platform, c"clEnqueueMemcpyINTEL")?;
                    copy(queue, CL_TRUE, to, from, size, 0, NULL, NULL)
                }
            }
            Place::Variable(program, name) => {
                let (program, name) = (program.as_raw(), c_string(name)?);
                let function = match to_device {
                    true => c"clEnqueueWriteGlobalVariableINTEL",
                    false => c"clEnqueueReadGlobalVariableINTEL",
                };
                // SAFETY: both functions have this type, and the driver checks the variable's range.
                unsafe {
                    let copy: CopyVariable = api.extension(platform, function)?;
                    copy(queue, program, name.as_ptr(), CL_TRUE, size, offset, host, 0, NULL, NULL)
                }
            }
        };
        check("copying a device global", status)
    }
}

impl Backend for OpenCl {
    type Program = Handle;
    type Kernel = Handle;
    type Memory = Memory;

    /// Not the name that the hooks use. Under `jitcache run` they see this build too, and would wait
    /// for the lease that we hold.
    const NAME: &str = "program-manager/opencl";

    fn devices(&self) -> &[Device] {
        &self.facts
    }

    fn describe(&self, job: &Job<'_>) -> std::result::Result<Description, Bypass> {
        if !job.images.iter().any(|image| Format::identify(image) == Some(Format::Spirv)) {
            return Err(Bypass::new("native-binary", "the image was compiled ahead of time"));
        }
        self.target.as_ref().map_err(Bypass::clone)?.describe()
    }

    fn build(&self, job: &Job<'_>) -> Result<Handle> {
        let mut programs =
            job.images.iter().map(|image| self.create(image)).collect::<Result<Vec<_>>>()?;
        for (id, value) in job.constants {
            let (set, main) = (self.api.clSetProgramSpecializationConstant, programs[0].as_raw());
            // SAFETY: the value is a slice, which the driver copies.
            check("setting a constant", unsafe { set(main, *id, value.len(), value.as_ptr()) })?;
        }
        match programs.len() {
            1 => self.build_one(programs.remove(0), job),
            _ => self.compile_and_link(&programs, job),
        }
    }

    fn binary(&self, program: &Handle) -> Result<Vec<u8>> {
        let ask = |parameter, into: Raw| {
            // SAFETY: the program has one device, so each answer is one word, for which there is room.
            check("clGetProgramInfo", unsafe {
                (self.api.clGetProgramInfo)(
                    program.as_raw(),
                    parameter,
                    size_of::<Raw>(),
                    into,
                    null_mut(),
                )
            })
        };
        let mut size = 0_usize;
        ask(CL_PROGRAM_BINARY_SIZES, (&raw mut size).cast())?;
        let mut binary = vec![0_u8; size];
        ask(CL_PROGRAM_BINARIES, [binary.as_mut_ptr()].as_mut_ptr().cast())?;
        Ok(binary)
    }

    fn load(&self, job: &Job<'_>, binary: &[u8]) -> Result<Handle> {
        self.build_one(self.create(binary)?, job)
    }

    fn kernel(&self, program: &Handle, name: &str) -> Result<Handle> {
        let (api, name) = (self.api, c_string(name)?);
        // SAFETY: the program is valid, and the name a C string.
        let kernel = Handle::new("clCreateKernel", api.clReleaseKernel, |status| unsafe {
            (api.clCreateKernel)(program.as_raw(), name.as_ptr(), status)
        })?;
        // A device global's allocation is no argument. A driver that refuses this has none.
        let indirect = CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL;
        // SAFETY: the value is a cl_bool.
        unsafe { (api.clSetKernelExecInfo)(kernel.as_raw(), indirect, size_of::<u32>(), &CL_TRUE) };
        Ok(kernel)
    }

    fn allocate(&self, _: usize, size: usize) -> Result<Memory> {
        let (api, OpenClDevice { platform, raw, .. }, mut status) = (self.api, &self.device, 0);
        // SAFETY: the extension gives the functions these types, and the device is the context's.
        let (address, free) = unsafe {
            let free: Free = api.extension(*platform, c"clMemBlockingFreeINTEL")?;
            let allocate: Allocate = api.extension(*platform, c"clDeviceMemAllocINTEL")?;
            (allocate(self.context.as_raw(), *raw, NULL, size, 0, &mut status), free)
        };
        check("clDeviceMemAllocINTEL", status)?;
        Ok(Memory {
            address: address.expose_provenance(),
            size,
            free,
            context: self.context.clone(),
        })
    }

    fn address(&self, memory: &Memory) -> u64 {
        memory.address as u64
    }

    fn write(&self, _: usize, to: Place<'_, Self>, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: a slice is readable.
        unsafe { self.copy(to, offset, (bytes.as_ptr().cast_mut().cast(), bytes.len()), true) }
    }

    fn read(&self, _: usize, from: Place<'_, Self>, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: a mutable slice is writable.
        unsafe { self.copy(from, offset, (bytes.as_mut_ptr().cast(), bytes.len()), false) }
    }
}
