//! The program manager's backend for OpenCL. It opens the loader when it is first needed.
//!
//! Device globals need Intel's extensions for unified shared memory and for global variables.

mod devices;

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut, with_exposed_provenance_mut};
use std::sync::Arc;

use jitcache_drivers::ffi::{self, Status, function, text};
use jitcache_drivers::opencl::{Api, Context, CopyVariable, sys::*};
pub use jitcache_drivers::opencl::{LOADER, Owned as Handle};
use jitcache_drivers::opencl_call as call;
use jitcache_flow::identity::opencl::Target;
use jitcache_flow::{Bypass, Description, Reason, Verdict};
use jitcache_image::Format;

pub use devices::{OpenClDevice, devices};

use crate::backend::{Backend, Job, Place};
use crate::device::Device;
use crate::error::{Error, Result};

const NULL: ffi::Handle = null_mut();

fn failure(call: &str, status: Status) -> Error {
    match status {
        CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY | CL_MEM_OBJECT_ALLOCATION_FAILURE => {
            Error::OutOfMemory
        }
        _ => Error::Backend(format!("{call} failed with error {status}")),
    }
}

fn check(call: &str, status: Status) -> Result<()> {
    ffi::check(status).map_err(|status| failure(call, status))
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Backend(format!("{text:?} has a NUL in it")))
}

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
    free: clMemBlockingFreeINTEL_t,
    context: Arc<Handle>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        let address = with_exposed_provenance_mut(self.address);
        // SAFETY: it was allocated in this context, and the call waits for the kernels that use it.
        self.free.inspect(|free| _ = unsafe { free(self.context.as_raw(), address) });
    }
}

impl OpenCl {
    /// A new context.
    pub fn new(device: &OpenClDevice) -> Result<Self> {
        let api = device.api;
        let context =
            Handle::context(api, device.raw).map_err(|it| failure("clCreateContext", it))?;
        let queue = Handle::queue(api, Context(context.as_raw()), device.raw)
            .map_err(|status| failure("clCreateCommandQueue", status))?;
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
            let (kernel, event) = (kernel.as_raw(), null_mut());
            call!(
                api,
                clEnqueueNDRangeKernel(queue, kernel, 1, null(), &1, null(), 0, null(), event)
            )
        })?;
        // SAFETY: the queue is ours.
        check("clFinish", unsafe { call!(api, clFinish(queue)) })
    }

    /// A program from SPIR-V or from a native binary.
    fn create(&self, image: &[u8]) -> Result<Handle> {
        let (api, context) = (self.api, Context(self.context.as_raw()));
        match Format::identify(image) {
            Some(Format::Spirv) => Handle::from_il(api, context, image),
            _ => Handle::from_binaries(api, context, &[(self.device.raw, image)]),
        }
        .map_err(|status| failure("creating a program", status))
    }

    fn build_one(&self, program: Handle, job: &Job<'_>) -> Result<Handle> {
        let options = c_string(&job.options.joined())?;
        let built = program.program().build(self.api, &[self.device.raw], Some(&options));
        built.map_err(|status| self.build_failure("clBuildProgram", status, Some(&program)))?;
        Ok(program)
    }

    fn compile_and_link(&self, programs: &[Handle], job: &Job<'_>) -> Result<Handle> {
        let (api, devices) = (self.api, &[self.device.raw]);
        let (compile, link) = (c_string(&job.options.compile)?, c_string(&job.options.link)?);
        for program in programs {
            let compiled = program.program().compile(api, devices, Some(&compile), &[]);
            compiled.map_err(|it| self.build_failure("clCompileProgram", it, Some(program)))?;
        }
        let inputs: Vec<_> = programs.iter().map(Handle::program).collect();
        let (linked, status) =
            Context(self.context.as_raw()).link(api, devices, Some(&link), &inputs);
        let linked = linked.map(|linked| Handle::adopt(api, linked));
        ffi::check(status)
            .map_err(|it| self.build_failure("clLinkProgram", it, linked.as_ref()))?;
        linked.ok_or_else(|| Error::Backend("clLinkProgram returned nothing".into()))
    }

    fn build_failure(&self, call: &str, status: Status, program: Option<&Handle>) -> Error {
        let log = |it: &Handle| {
            it.program().build_info(self.api, self.device.raw, CL_PROGRAM_BUILD_LOG).ok()
        };
        match status {
            CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE => {
                Error::Compile(text(&program.and_then(log).unwrap_or_default()))
            }
            _ => failure(call, status),
        }
    }

    /// # Safety
    ///
    /// `F` must be the type of the function `name`.
    unsafe fn extension<F: Copy>(&self, name: &CStr) -> Result<F> {
        let found = self.device.raw.platform(self.api).and_then(|it| it.extension(self.api, name));
        let missing = || Error::Backend(format!("the OpenCL driver has no {name:?}"));
        // SAFETY: the caller's promise.
        Ok(unsafe { function(found.ok_or_else(missing)?) })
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
        (host, size): (ffi::Handle, usize),
        to_device: bool,
    ) -> Result<()> {
        let queue = self.queue.as_raw();
        let status = match place {
            Place::Memory(memory) => {
                assert!(offset <= memory.size && size <= memory.size - offset);
                let device = with_exposed_provenance_mut(memory.address + offset);
                let (to, from) = if to_device { (device, host) } else { (host, device) };
                // SAFETY: the extension gives the function this type, and both ranges are valid.
                unsafe {
                    let copy: clEnqueueMemcpyINTEL_t = self.extension(c"clEnqueueMemcpyINTEL")?;
                    copy.map_or(CL_INVALID_OPERATION, |copy| {
                        copy(queue, CL_TRUE, to, from, size, 0, null(), null_mut())
                    })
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
                    let copy: CopyVariable = self.extension(function)?;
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
            return Err(Reason::NativeBinary.because("the image was compiled ahead of time"));
        }
        self.target.as_ref().map_err(Bypass::clone)?.describe()
    }

    fn build(&self, job: &Job<'_>) -> Result<Handle> {
        let mut programs =
            job.images.iter().map(|image| self.create(image)).collect::<Result<Vec<_>>>()?;
        for (id, value) in job.constants {
            let set = programs[0].program().set_constant(self.api, *id, value);
            set.map_err(|status| failure("setting a constant", status))?;
        }
        match programs.len() {
            1 => self.build_one(programs.remove(0), job),
            _ => self.compile_and_link(&programs, job),
        }
    }

    fn binary(&self, program: &Handle) -> Result<Vec<u8>> {
        let binary = program.program().binary(self.api, self.device.raw);
        binary.map_err(|status| failure("clGetProgramInfo", status))
    }

    fn load(&self, job: &Job<'_>, binary: &[u8]) -> Result<Handle> {
        self.build_one(self.create(binary)?, job)
    }

    fn judge(&self, cached: &[u8], fresh: &[u8]) -> Verdict {
        Verdict::of_code([[cached, fresh]])
    }

    fn kernel(&self, program: &Handle, name: &str) -> Result<Handle> {
        let (api, name) = (self.api, c_string(name)?);
        let kernel = Handle::kernel(api, program.program(), &name)
            .map_err(|status| failure("clCreateKernel", status))?;
        // A device global's allocation is no argument. A driver that refuses this has none.
        let indirect = CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL;
        let (size, yes) = (size_of::<cl_bool>(), std::ptr::from_ref(&CL_TRUE).cast());
        // SAFETY: the value is a cl_bool.
        unsafe { call!(api, clSetKernelExecInfo(kernel.as_raw(), indirect, size, yes)) };
        Ok(kernel)
    }

    fn allocate(&self, _: usize, size: usize) -> Result<Memory> {
        let (context, device, mut status) = (self.context.as_raw(), self.device.raw.0, 0);
        // SAFETY: the extension gives the functions these types, and the device is the context's.
        let (address, free) = unsafe {
            let free: clMemBlockingFreeINTEL_t = self.extension(c"clMemBlockingFreeINTEL")?;
            let allocate: clDeviceMemAllocINTEL_t = self.extension(c"clDeviceMemAllocINTEL")?;
            (allocate.map_or(NULL, |it| it(context, device, null(), size, 0, &mut status)), free)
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
